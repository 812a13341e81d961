#include "kernels/check/check.h"

#include "kernels/dropout.h"
#include "kernels/reference/reference.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Relative to a tensor's size. For float32 that is some hundreds of roundings, which long sums
 * accumulate; the other types sum in float32, and get twelve roundings of their own. */
static double tolerance(Precision precision) {
    return precision == PRECISION_FP32 ? 2e-5
                                       : 12 * (precision == PRECISION_BF16 ? 0x1p-8 : 0x1p-11);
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
        digest = splitmix64(digest + bits + 1);
    }
    return digest;
}

/* `baseline` may be the same device, which then runs first with these kernels plain. */
static CheckResult compare(const Case *c, Device *device, Device *baseline, unsigned plain) {
    const char *worst = "every tensor";
    CaseRun found = {.device = device,
                     .rounding = device->precision,
                     .as_graphs = plain == PLAIN_GRAPHS},
            expected = {.device = baseline, .rounding = device->precision};
    baseline->plain ^= plain;
    c->run(&expected, c);
    case_finish(&expected);
    baseline->plain ^= plain;
    c->run(&found, c);

    CheckResult result = {.baseline_faulted = expected.fault != NULL};
    for (int i = 0; i < found.count && i < expected.count; i++) {
        const CaseTensor *tensor = &found.tensors[i];
        float *actual = case_download(&found, tensor),
              *wanted = case_download(&expected, &expected.tensors[i]);
        if (actual && wanted && tensor->name) {
            double error = worst_error(actual, wanted, tensor->count);
            bool rounded = tensor->element == ELEMENT_COMPUTE || !found.fp32_tolerance;
            double share = error / tolerance(rounded ? device->precision : PRECISION_FP32);
            if (share > result.share) {
                worst = tensor->name;
                result.error = error;
                result.share = share;
            }
            result.digest = add_to_digest(result.digest, actual, tensor->count);
        }
        free(actual);
        free(wanted);
    }
    case_end(&found);
    case_end(&expected);

    const char *fault = found.fault ? found.fault : expected.fault;
    result.faulted = fault != NULL;
    result.passed = !fault && result.share <= 1;
    if (fault)
        snprintf(result.text, sizeof result.text, "%s: %s", c->name, fault);
    else
        snprintf(result.text, sizeof result.text, "%s: %s within %.1e", c->name, worst,
                 result.error);
    return result;
}

CheckResult check_run(Device *device, int index) {
    return compare(&check_cases[index], device, reference_device(), 0);
}

uint64_t check_digest(Device *device, int index) {
    CaseRun run = {.device = device, .rounding = device->precision};
    check_cases[index].run(&run, &check_cases[index]);
    uint64_t digest = 0;
    for (const CaseTensor *tensor = run.tensors; tensor < run.tensors + run.count; tensor++) {
        float *values = tensor->name ? case_download(&run, tensor) : NULL;
        if (values) digest = add_to_digest(digest, values, tensor->count);
        free(values);
    }
    case_end(&run);
    return run.fault ? 0 : digest;
}

CheckResult check_against(Device *device, const Case *c, Device *baseline) {
    return compare(c, device, baseline, 0);
}

CheckResult check_against_plain(Device *device, const Case *c, unsigned kernel) {
    return compare(c, device, device, kernel);
}
