#include "trainer/selftest/profile.h"

#include "kernels/plain.h"
#include "trainer/selftest/op_timer.h"
#include "trainer/selftest/peak_rates.h"
#include "trainer/selftest/speed.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    PeakRates peaks;
    StepTimes usual;
    StepTimes without[FAST_KERNELS]; /* each fast kernel; empty where it is not in use */
} Profile;

static bool time_operations(Device *device, const Benchmark *w, int64_t steps, StepTimes *times,
                            Error *error) {
    OpTimer *timer = op_timer_start(device);
    if (!timer) return FAIL_MEMORY(error);
    Timing timing;
    Error later;
    const bool ok = synthetic_run_train(
        device, &(SyntheticRun){.benchmark = *w, .steps = 1 + steps, .untimed = 1}, &timing, error);
    return op_timer_stop(timer, times, ok ? error : &later) && ok;
}

/* One layer gives every shape. The kernels without tensor cores get a smaller batch too. */
static Benchmark cut_down(Benchmark w, unsigned plain) {
    w.model.transformer.layers = 1;
    if (w.model.objective->head) w.model.head.transformer.layers = 1;
    if (plain & (PLAIN_PRODUCTS | PLAIN_ATTENTION) && w.batch >= 16) w.batch /= 8;
    return w;
}

static bool time_variants(Device *device, const Benchmark *w, Profile *profile, Error *error) {
    bool ok = true;
    for (int i = 0; ok && i < FAST_KERNELS; i++) {
        const unsigned bit = fast_kernels[i].bit & device->fast & ~device->plain;
        if (!bit || bit == PLAIN_GRAPHS) continue;
        const Benchmark shorter = cut_down(*w, bit);
        device->plain |= bit;
        ok = time_operations(device, &shorter, 1, &profile->without[i], error);
        device->plain &= ~bit;
    }
    return ok;
}

/* An operation is judged by the ceiling that it comes nearer to. */
static void print_rates(const OperationTime *t, const PeakRates *peaks) {
    const double flops = t->flops / t->seconds, bytes = t->bytes / t->seconds;
    const bool by_flops = flops / peaks->flops > bytes / peaks->bytes;
    printf(" %9.4g %-7s %6.0f%%\n", (by_flops ? flops : bytes) / 1e12,
           by_flops ? "TFLOP/s" : "TB/s",
           100 * (by_flops ? flops / peaks->flops : bytes / peaks->bytes));
}

/* A variant's time is that of the whole step's work, at the rate that it showed. */
static void print_variants(const Profile *profile, const OperationTime *usual) {
    for (int i = FAST_KERNELS - 1; i >= 0; i--) {
        const StepTimes *times = &profile->without[i];
        for (const OperationTime *t = times->operations; t < times->operations + times->count;
             t++) {
            if (!(t->kernels & fast_kernels[i].bit) || strcmp(t->name, usual->name) != 0) continue;
            const double scale = t->flops > 0 ? usual->flops / t->flops : usual->bytes / t->bytes;
            printf("  plain %-24s %5s %10.3f %6s", fast_kernels[i].name, "",
                   1e3 * t->seconds * scale, "");
            print_rates(t, &profile->peaks);
        }
    }
}

static int slower_first(const void *a, const void *b) {
    const double first = ((const OperationTime *)a)->seconds,
                 second = ((const OperationTime *)b)->seconds;
    return (first < second) - (first > second);
}

static void print_table(Profile *profile) {
    OperationTime *first = profile->usual.operations, *end = first + profile->usual.count;
    qsort(first, (size_t)profile->usual.count, sizeof *first, slower_first);
    double total = 0;
    for (const OperationTime *t = first; t < end; t++) total += t->seconds;
    printf("%-32s %5s %10s %6s %17s %7s\n", "Operation", "Calls", "ms a step", "Share", "Rate",
           "Ceiling");
    for (const OperationTime *t = first; t < end; t++) {
        printf("%-32s %5.0f %10.3f %5.1f%%", t->name, t->calls, 1e3 * t->seconds,
               100 * t->seconds / total);
        print_rates(t, &profile->peaks);
        print_variants(profile, t);
    }
    printf("%-32s %5s %10.3f\n", "All operations", "", 1e3 * total);
}

/* With no timers between its kernels. The untimed steps include those that record the graphs. */
static bool print_whole_step(Device *device, const Benchmark *w, unsigned plain, Error *error) {
    const SyntheticRun r = {.benchmark = *w, .steps = w->small ? 6 : 13, .untimed = 5};
    Timing timing;
    device->plain |= plain;
    const bool ok = synthetic_run_train(device, &r, &timing, error);
    device->plain &= ~plain;
    if (ok)
        printf("%-32s %5s %10.3f\n", plain ? "  plain graphs" : "The whole step", "",
               1e3 * timing.seconds / (double)timing.timed);
    return ok;
}

bool report_profile(Device *device, const Benchmark *benchmark, Error *error) {
    SyntheticRun fitted;
    const Benchmark *w = &fitted.benchmark;
    Profile *profile = calloc(1, sizeof *profile);
    bool ok =
        (profile || FAIL_MEMORY(error)) && plan_timing(device, benchmark, &fitted, error) &&
        measure_peak_rates(device, w->small, &profile->peaks, error) &&
        time_operations(device, w, device->is_gpu && !w->small ? 5 : 2, &profile->usual, error) &&
        time_variants(device, w, profile, error);
    if (ok) {
        printf("%s, batch %" PRId64 ", on %s, %s%s\n", w->title, w->batch, device->name,
               precision_name(device->precision), plain_label(device->plain).text);
        printf("Measured ceilings: %.4g TFLOP/s in a square matmul, and %.4g TB/s in a copy\n",
               profile->peaks.flops / 1e12, profile->peaks.bytes / 1e12);
        print_table(profile);
    }
    free(profile);
    if (!ok || !(device->fast & ~device->plain & PLAIN_GRAPHS)) return ok;
    return print_whole_step(device, w, 0, error) &&
           print_whole_step(device, w, PLAIN_GRAPHS, error);
}
