#include "kernels/check/check.h"

#include "kernels/check/cases.h"
#include "kernels/device.h"
#include "kernels/noise.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Relative to a tensor's size. For float32 that is some hundreds of roundings, which long sums
 * gather; the narrow types sum in float32, and get twelve of their own. */
static double tolerance(Precision precision) {
    return precision == PRECISION_FP32 ? 2e-5
                                       : 12 * (precision == PRECISION_BF16 ? 0x1p-8 : 0x1p-11);
}

int check_count(void) {
    return check_case_count;
}

static double worst_error(const float *found, const float *expected, size_t count) {
    double squares = 0, worst = 0;
    for (size_t i = 0; i < count; i++) squares += (double)expected[i] * expected[i];
    double rms = sqrt(squares / (double)count);
    for (size_t i = 0; i < count; i++) {
        if (found[i] == expected[i]) continue;
        double error = fabs((double)found[i] - expected[i]) / (fabsf(expected[i]) + rms);
        worst = isnan(error) ? INFINITY : fmax(worst, error);
    }
    return worst;
}

static uint64_t add_to_digest(uint64_t digest, const float *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, &values[i], sizeof bits);
        digest = noise_mix(digest + bits + 1);
    }
    return digest;
}

/* `standard` may be the same device, which then runs the second time with these kernels plain. */
static CheckResult compare(const Case *c, Device *device, Device *standard, unsigned plain) {
    const char *worst = "every tensor";
    Trial found = {device, device->precision}, expected = {standard, device->precision};
    c->run(&found, c);
    standard->plain ^= plain;
    c->run(&expected, c);
    standard->plain ^= plain;

    CheckResult result = {0};
    for (int i = 0; i < found.count && i < expected.count; i++) {
        const TrialTensor *tensor = &found.tensors[i];
        float *ours = trial_read(&found, tensor),
              *theirs = trial_read(&expected, &expected.tensors[i]);
        if (ours && theirs && tensor->name) {
            double error = worst_error(ours, theirs, tensor->count);
            bool narrow = tensor->element == ELEMENT_COMPUTE || !found.exact;
            double share = error / tolerance(narrow ? device->precision : PRECISION_FP32);
            if (share > result.share) {
                worst = tensor->name;
                result.error = error;
                result.share = share;
            }
            result.digest = add_to_digest(result.digest, ours, tensor->count);
        }
        free(ours);
        free(theirs);
    }
    trial_end(&found);
    trial_end(&expected);

    const char *fault = found.fault ? found.fault : expected.fault;
    result.passed = !fault && result.share <= 1;
    if (fault)
        snprintf(result.text, sizeof result.text, "%s: %s", c->name, fault);
    else
        snprintf(result.text, sizeof result.text, "%s: %s within %.1e", c->name, worst,
                 result.error);
    return result;
}

CheckResult check_run(Device *device, int index) {
    const char *why = NULL;
    Device *reference = device_open(&(DeviceRequest){.name = "reference"}, &why);
    CheckResult result = compare(&check_cases[index], device, reference, 0);
    device_close(reference);
    return result;
}

static void check_fast_kernels(Device *device, const Case *cases, unsigned plain,
                               const char *what) {
    for (const Case *c = cases; c->run && !(device->plain & plain); c++) {
        CheckResult result = compare(c, device, device, plain);
        if (result.passed) continue;
        device->plain |= plain;
        size_t used = strlen(device->warning);
        snprintf(device->warning + used, sizeof device->warning - used,
                 "%s%s gave wrong results (%.100s), so much slower plain kernels are used",
                 used ? "; " : "", what, result.text);
    }
}

bool check_at_start(Device *device, const char **why) {
    static char message[384];
    check_fast_kernels(device, product_cases, PLAIN_PRODUCTS, "cuBLASLt");
    /* Flash attention serves only the 16-bit types. */
    if (device->element_size == 2)
        check_fast_kernels(device, attention_cases, PLAIN_ATTENTION, "flash attention");
    const char *fault = device->ops->finish(device);
    if (!fault) return true;
    snprintf(message, sizeof message,
             "the start-up check failed (%s); try MILLRACE_CUDA_PLAIN=attention,products", fault);
    *why = message;
    return false;
}
