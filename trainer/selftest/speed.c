#include "trainer/selftest/speed.h"

#include "common/base/number.h"
#include "trainer/selftest/synthetic_data.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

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

bool plan_timing(Device *device, const Workload *w, Rehearsal *r, Error *error) {
    /* A GPU's first steps load its kernels and raise its clock. */
    *r = w->small           ? (Rehearsal){*w, 6, 2}
         : device->discrete ? (Rehearsal){*w, 12, 8, 3}
                            : (Rehearsal){*w, 4, 2, 3};
    /* Without flash attention a GPU is slow enough for a large batch to take minutes. */
    const bool fast = device->discrete && device->element_size == 2 &&
                      device->precisions & 1U << PRECISION_BF16 &&
                      !(device->plain & (PLAIN_PRODUCTS | PLAIN_ATTENTION));
    if (!w->small && !fast) r->workload.batch /= 64;
    const int64_t wanted = r->workload.batch;
    if (!rehearsal_fit(device, r, error)) return false;
    if (r->workload.batch < w->batch)
        printf("%s: the batch shrinks from %" PRId64 " to %" PRId64 ", for this device's %s\n",
               w->title, w->batch, r->workload.batch,
               r->workload.batch < wanted ? "memory" : "speed");
    return true;
}

static double tokens_per_s(const Outcome *outcome) {
    return (double)outcome->tokens / outcome->seconds;
}

static void print_utilisation(const Device *device, const GptShape *shape, const Outcome *outcome) {
    const double weights = (double)(outcome->parameters - shape->context * shape->width);
    const double flops = 6 * weights + 12 * (double)(shape->layers * shape->width * shape->context);
    const double rate = tokens_per_s(outcome) * flops, peak = dense_peak(device);
    printf("  %.3g TFLOP/s, counting 6 N + 12 L C T = %.0f million a token (N without positions)\n",
           rate / 1e12, flops / 1e6);
    if (peak > 0)
        printf("  MFU %.1f%% of a dense peak of %g TFLOP/s\n", 100 * rate / peak, peak / 1e12);
    else
        printf("  No MFU: the peak of this device in this precision is not known\n");
}

static void print_speed(const Device *device, const Workload *w, const Outcome *outcome) {
    const bool gpt = w->shape.family == FAMILY_GPT;
    printf("%s, %s, batch %" PRId64, w->title, precision_name(device->precision), w->batch);
    if (gpt) printf(" x %" PRId64, w->seq_len);
    printf("%s: %s tokens/s in %s\n", gpt ? "" : " pairs",
           label_count(llround(tokens_per_s(outcome))).text, label_bytes(outcome->bytes).text);
    printf("  %.2f ms a step, over %s steps; the loss went from %.3f to %.3f\n",
           1e3 * outcome->seconds / (double)outcome->timed, label_count(outcome->timed).text,
           outcome->losses[0], outcome->last_loss);
    if (gpt)
        print_utilisation(device, &w->shape.gpt, outcome);
    else
        printf("  Sentences have %.1f tokens on average, and each token counts once\n",
               (double)outcome->tokens / (double)(outcome->timed * SIDES * w->batch));
}

static void print_count(const char *key, int64_t value) {
    printf(" %s=%" PRId64, key, value);
}

static void print_stack(const char *prefix, int64_t layers, int64_t heads, int64_t ffn) {
    printf(" %slayers=%" PRId64 " %sheads=%" PRId64 " %sffn=%" PRId64, prefix, layers, prefix,
           heads, prefix, ffn);
}

static void print_shape(const Shape *shape) {
    if (shape->family == FAMILY_GPT) {
        const GptShape *s = &shape->gpt;
        printf(" family=gpt width=%" PRId64 " dropout=%g", s->width, s->residual_dropout);
        print_stack("", s->layers, s->heads, s->ffn);
    } else {
        const StackShape *s = &shape->mexma.encoder.stack, *head = &shape->mexma.head.stack;
        printf(" family=mexma width=%" PRId64 " dropout=%g mask_share=%g", s->width, s->dropout,
               MASK_SHARE);
        print_stack("", s->layers, s->heads, s->ffn);
        print_stack("head_", head->layers, head->heads, head->ffn);
    }
    print_count("vocab", shape_vocab(shape));
}

/* All that another program needs to take the same steps. */
static void print_record(const Device *device, const Rehearsal *r, int64_t full_batch,
                         const Outcome *outcome) {
    const Workload *w = &r->workload;
    printf("timed workload=%s precision=%s lr=%g", w->name, precision_name(device->precision),
           w->lr);
    print_shape(&w->shape);
    print_count("seq_len", w->seq_len);
    print_count("batch", w->batch);
    print_count("full_batch", full_batch);
    print_count("untimed", r->untimed);
    print_count("steps", outcome->timed);
    print_count("tokens", outcome->tokens);
    print_count("tokens_per_s", llround(tokens_per_s(outcome)));
    printf(" device=%s\n", device->name);
}

bool report_speed(Device *device, const Workload *w, Error *error) {
    Rehearsal r;
    Outcome outcome;
    Error refusal;
    if (!plan_timing(device, w, &r, &refusal)) {
        printf("%s\n", refusal.message);
        return true;
    }
    if (!rehearse(device, &r, &outcome, error)) return false;
    if (!(outcome.last_loss < outcome.losses[0]))
        return FAIL(error, FAILURE, "%s's loss went from %g to %g, and should have fallen",
                    r.workload.title, outcome.losses[0], outcome.last_loss);
    print_speed(device, &r.workload, &outcome);
    return true;
}

bool report_timing(Device *device, const Workload *w, Error *error) {
    Rehearsal r;
    Outcome outcome;
    if (!plan_timing(device, w, &r, error) || !rehearse(device, &r, &outcome, error)) return false;
    /* Such steps skip the update, and would be timed as faster than they are. */
    if (!isfinite(outcome.last_loss))
        return FAIL(error, FAILURE, "%s's loss became %g", w->title, outcome.last_loss);
    print_speed(device, &r.workload, &outcome);
    print_record(device, &r, w->batch, &outcome);
    return true;
}
