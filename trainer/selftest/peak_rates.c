#include "trainer/selftest/peak_rates.h"

#include "common/base/process.h"
#include "common/base/random.h"
#include "common/nn/arena.h"

#include <math.h>

/* Of zeros, a matmul draws less power and runs faster than any real one. */
static bool fill(Device *device, void *tensor, int64_t count, Error *error) {
    enum { BLOCK = 16384 };
    float values[BLOCK], narrow[BLOCK];
    for (uint64_t i = 0; i < BLOCK; i++) values[i] = (float)random_unit(random_at(1, i)) - 0.5F;
    precision_from_float(device->precision, narrow, values, BLOCK);
    for (int64_t first = 0; first < count; first += BLOCK)
        device->ops->upload(device, QUEUE_COMPUTE, element_at(device, tensor, first), narrow,
                            BLOCK * device->element_size);
    return device_finish(device, error);
}

/* The best of a few rounds, of which the first also loads the kernels. */
static bool time_both(Device *device, const LinearForward *matmul, const GatherAdd *copy,
                      int repeats, PeakRates *best, Error *error) {
    const double flops = 2.0 * repeats * pow((double)matmul->rows, 3);
    const double bytes =
        2.0 * repeats * (double)(copy->rows * copy->width) * (double)device->element_size;
    *best = (PeakRates){0};
    for (int round = 0; round < 4; round++) {
        const double start = clock_now();
        for (int i = 0; i < repeats; i++) device->ops->gather_add(device, copy);
        if (!device_finish(device, error)) return false;
        const double middle = clock_now();
        for (int i = 0; i < repeats; i++) device->ops->linear_forward(device, matmul);
        if (!device_finish(device, error)) return false;
        best->bytes = fmax(best->bytes, bytes / (middle - start));
        best->flops = fmax(best->flops, flops / (clock_now() - middle));
    }
    return true;
}

bool measure_peak_rates(Device *device, bool small, PeakRates *peaks, Error *error) {
    const bool fast = device->is_gpu && !(device->plain & PLAIN_PRODUCTS);
    /* The copy is far larger than any cache, and has room for both of the matmul's inputs. */
    const int64_t side = small  ? 128
                         : fast ? 8192
                                : 1536,
                  count = INT64_C(1) << (small            ? 15
                                         : device->is_gpu ? 28
                                                          : 26);
    Arena arena = {.device = device};
    arena_take(&arena, 2, count, device->element_size);
    if (!arena_allocate(&arena, error)) return false;
    void *in = arena_take(&arena, 1, count, device->element_size),
         *out = arena_take(&arena, 1, count, device->element_size);
    const LinearForward matmul = {.rows = side,
                                  .in_width = side,
                                  .out_width = side,
                                  .layout = WEIGHT_OUT_IN,
                                  .in = in,
                                  .weight = element_at(device, in, side * side),
                                  .out = out};
    const GatherAdd copy = {.rows = count / 1024, .width = 1024, .in = in, .out = out};
    const bool ok = fill(device, in, count, error) &&
                    time_both(device, &matmul, &copy, fast && !small ? 20 : 2, peaks, error);
    arena_release(&arena);
    return ok;
}
