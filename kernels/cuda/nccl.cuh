/* Collectives through NCCL, which is loaded only when ranks need it. */
#pragma once

#include "kernels/cuda/gpu.cuh"

extern const Collectives nccl_collectives;

void nccl_close(Gpu &gpu);
