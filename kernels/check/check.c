#include "kernels/check/check.h"

#include "kernels/device.h"
#include "kernels/dropout.h"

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

/* `standard` may be the same device, which then runs first with these kernels plain. */
static CheckResult compare(const Case *c, Device *device, Device *standard, unsigned plain) {
    const char *worst = "every tensor";
    Trial found = {device, device->precision, .as_graphs = plain == PLAIN_GRAPHS},
          expected = {standard, device->precision};
    standard->plain ^= plain;
    c->run(&expected, c);
    trial_finish(&expected);
    standard->plain ^= plain;
    c->run(&found, c);

    CheckResult result = {.standard_faulted = expected.fault != NULL};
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
    const char *why = NULL;
    Device *reference = device_open(&(DeviceRequest){.name = "reference"}, &why);
    CheckResult result = compare(&check_cases[index], device, reference, 0);
    device_close(reference);
    return result;
}

uint64_t check_digest(Device *device, int index) {
    Trial trial = {device, device->precision};
    check_cases[index].run(&trial, &check_cases[index]);
    uint64_t digest = 0;
    for (const TrialTensor *tensor = trial.tensors; tensor < trial.tensors + trial.count;
         tensor++) {
        float *values = tensor->name ? trial_read(&trial, tensor) : NULL;
        if (values) digest = add_to_digest(digest, values, tensor->count);
        free(values);
    }
    trial_end(&trial);
    return trial.fault ? 0 : digest;
}

CheckResult check_against_plain(Device *device, const Case *c, unsigned kernel) {
    return compare(c, device, device, kernel);
}
