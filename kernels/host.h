/* The part of the operation table that is the same for every back end in host memory. */
#pragma once

#include "kernels/ops.h"

void *host_allocate(Device *device, size_t bytes);
void host_release(Device *device, void *memory, size_t bytes);
void host_copy(Device *device, void *to, const void *from, size_t bytes);
const char *host_finish(Device *device);
void host_sum(Device *device, const Sum *op);

/* Finishes `step_decide`, given the sum of the gradients' squares. */
void host_step_decide(const StepDecide *op, double squares);

#define HOST_OPS                                                                                   \
    .allocate = host_allocate, .release = host_release, .upload = host_copy,                       \
    .download = host_copy, .finish = host_finish, .sum = host_sum
