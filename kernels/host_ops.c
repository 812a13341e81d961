#include "kernels/host_ops.h"

#include <float.h>
#include <math.h>
#include <string.h>
#include <sys/mman.h>

void *host_allocate(Device *device, size_t bytes) {
    (void)device;
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return NULL;
    /* Matmuls stride across many pages; huge ones spare the TLB. Only a hint. */
    (void)madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
}

void host_release(Device *device, void *memory, size_t bytes) {
    (void)device;
    if (memory) munmap(memory, bytes);
}

void host_transfer(Device *device, Queue queue, void *to, const void *from, size_t bytes) {
    (void)device, (void)queue;
    memcpy(to, from, bytes);
}

const char *host_finish(Device *device) {
    (void)device;
    return NULL;
}

void host_clear(Device *device, void *memory, size_t bytes) {
    (void)device;
    memset(memory, 0, bytes);
}

void host_copy(Device *device, void *to, const void *from, size_t bytes) {
    host_transfer(device, QUEUE_COMPUTE, to, from, bytes);
}

void host_sum(Device *device, const Sum *op) {
    (void)device;
    double sum = 0;
    for (int64_t i = 0; i < op->count; i++) sum += op->values[i];
    *op->total += op->weight * sum;
}

void host_histogram(Device *device, const Histogram *op) {
    (void)device;
    Distribution d = {.least = FLT_MAX, .greatest = -FLT_MAX};
    const float *end = op->values + op->count;
    for (const float *value = op->values; value < end; value++) {
        d.squares += (double)*value * *value;
        if (isfinite(*value) && *value < d.least) d.least = *value;
        if (isfinite(*value) && *value > d.greatest) d.greatest = *value;
    }
    for (const float *value = op->values; value < end; value++)
        if (isfinite(*value)) d.counts[histogram_bin(*value, d.least, d.greatest)]++;
    *op->result = d;
}

void host_cast(Device *device, const Cast *op) {
    precision_from_float(device->precision, op->to, op->from, (size_t)op->count);
}

Fence *host_fence_create(Device *device) {
    (void)device;
    return NULL;
}

void host_fence_destroy(Device *device, Fence *fence) {
    (void)device, (void)fence;
}

void host_fence_order(Device *device, Queue queue, Fence *fence) {
    (void)device, (void)queue, (void)fence;
}

const char *host_fence_wait(Device *device, Fence *fence) {
    (void)device, (void)fence;
    return NULL;
}
