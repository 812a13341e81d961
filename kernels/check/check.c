#include "kernels/check/check.h"

#include "kernels/check/cases.h"
#include "kernels/device.h"
#include "kernels/noise.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* About a hundred float32 roundings, relative to a tensor's size. */
static const double tolerance = 2e-5;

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

CheckResult check_run(Device *device, int index) {
    const Case *c = &check_cases[index];
    const char *why = NULL, *worst = "every tensor";
    Trial found = {.device = device};
    Trial expected = {.device = device_open(&(DeviceRequest){.name = "reference"}, &why)};
    c->run(&found, c);
    c->run(&expected, c);

    CheckResult result = {0};
    for (int i = 0; i < found.count && i < expected.count; i++) {
        const TrialTensor *tensor = &found.tensors[i];
        float *ours = trial_read(&found, tensor),
              *theirs = trial_read(&expected, &expected.tensors[i]);
        if (ours && theirs && tensor->name) {
            double error = worst_error(ours, theirs, tensor->count);
            if (error > result.error) worst = tensor->name;
            result.error = fmax(result.error, error);
            result.digest = add_to_digest(result.digest, ours, tensor->count);
        }
        free(ours);
        free(theirs);
    }
    trial_end(&found);
    trial_end(&expected);
    device_close(expected.device);

    const char *fault = found.fault ? found.fault : expected.fault;
    result.passed = !fault && result.error <= tolerance;
    if (fault)
        snprintf(result.text, sizeof result.text, "%s: %s", c->name, fault);
    else
        snprintf(result.text, sizeof result.text, "%s: %s within %.1e", c->name, worst,
                 result.error);
    return result;
}
