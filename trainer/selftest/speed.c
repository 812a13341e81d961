#include "trainer/selftest/speed.h"

#include "common/base/number.h"
#include "common/base/process.h"
#include "trainer/selftest/rehearsal.h"

#include <math.h>
#include <stdio.h>

/* NVIDIA's published dense TFLOP/s for 16-bit inputs with float32 sums, by the card's exact name.
 * A guess for any other card would make a wrong MFU. */
static double dense_peak(const Device *device) {
    static const struct {
        const char *name;
        double teraflops;
    } cards[] = {
        {"NVIDIA H100 80GB HBM3", 989.4},
        {"NVIDIA H200", 989.4},
        {"NVIDIA H100 PCIe", 756},
        {"NVIDIA A100-SXM4-40GB", 312},
        {"NVIDIA A100-SXM4-80GB", 312},
        {"NVIDIA A100-PCIE-40GB", 312},
        {"NVIDIA A100 80GB PCIe", 312},
        {"NVIDIA GeForce RTX 4090", 165.2},
        {"Tesla T4", 65},
    };
    for (size_t i = 0; device->element_size == 2 && i < LENGTH(cards); i++)
        if (strcmp(cards[i].name, device->name) == 0) return cards[i].teraflops * 1e12;
    return 0;
}

bool report_speed(Device *device, Error *error) {
    const GptShape shape = {12, 12, 768, 3072, 50257, 1024, ACTIVATION_GELU_TANH, 1e-5};
    /* Without flash attention a GPU is slow enough for a large batch to take minutes. */
    const bool fast = device->discrete && device->element_size == 2 &&
                      device->precisions & 1U << PRECISION_BF16 && !device->plain;
    Rehearsal r = {shape, fast ? 64 : 1, fast ? 25 : 4, fast ? 5 : 2};
    size_t available =
        device->discrete ? device->ops->free_memory(device) : (size_t)memory_available();
    while (r.batch > 0 && rehearsal_bytes(device, &r) > available / 10 * 9) r.batch /= 2;
    if (r.batch == 0) {
        printf("GPT-2 124M: not timed, since it does not fit in %s\n", label_bytes(available).text);
        return true;
    }
    Outcome outcome;
    if (!rehearse(device, &r, &outcome, error)) return false;
    if (!(outcome.losses[r.steps - 1] < outcome.losses[0]))
        return FAIL(error, FAILURE, "GPT-2 124M's loss went from %g to %g, and should have fallen",
                    outcome.losses[0], outcome.losses[r.steps - 1]);

    double weights = (double)(outcome.parameters - shape.context * shape.width);
    double flops = 6 * weights + 12 * (double)(shape.layers * shape.width * shape.context),
           peak = dense_peak(device);
    printf("GPT-2 124M, %s, batch %d x 1024: %s tokens/s in %s\n",
           precision_name(device->precision), (int)r.batch,
           label_count(llround(outcome.tokens_per_s)).text, label_bytes(outcome.bytes).text);
    printf("  %.3g TFLOP/s, counting 6 N + 12 L C T = %.0f million a token (N without positions)\n",
           outcome.tokens_per_s * flops / 1e12, flops / 1e6);
    if (peak > 0)
        printf("  MFU %.1f%% of a dense peak of %g TFLOP/s\n",
               100 * outcome.tokens_per_s * flops / peak, peak / 1e12);
    else
        printf("  No MFU: the peak of this device in this precision is not known\n");
    return true;
}
