/* The part of the operation table that is the same for every back end in host memory. They run
 * each call before it returns, so their fences are NULL. Only allocation can fail. */
#pragma once

#include "kernels/ops.h"

void *host_allocate(Device *device, size_t bytes);
void host_release(Device *device, void *memory, size_t bytes);
void host_transfer(Device *device, Queue queue, void *to, const void *from, size_t bytes);
const char *host_finish(Device *device);
Fence *host_fence_create(Device *device);
void host_fence_destroy(Device *device, Fence *fence);
void host_fence_order(Device *device, Queue queue, Fence *fence);
const char *host_fence_wait(Device *device, Fence *fence);
void host_clear(Device *device, void *memory, size_t bytes);
void host_copy(Device *device, void *to, const void *from, size_t bytes);
void host_sum(Device *device, const Sum *op);
void host_histogram(Device *device, const Histogram *op);
void host_cast(Device *device, const Cast *op);

#define HOST_OPS                                                                                   \
    .allocate = host_allocate, .release = host_release, .allocate_pinned = host_allocate,          \
    .release_pinned = host_release, .upload = host_transfer, .download = host_transfer,            \
    .finish = host_finish, .fence_create = host_fence_create, .fence_destroy = host_fence_destroy, \
    .fence_place = host_fence_order, .fence_follow = host_fence_order,                             \
    .fence_wait = host_fence_wait, .sum = host_sum, .histogram = host_histogram,                   \
    .cast = host_cast, .clear = host_clear, .copy = host_copy

#define HOST_PRECISION                                                                             \
    .precision = PRECISION_FP32, .precisions = 1U << PRECISION_FP32, .element_size = sizeof(float)
