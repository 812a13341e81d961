/* LayerNorm for any width and alignment, and what the start-up check compares the fast one with. */
#pragma once

#include "kernels/cuda/gpu.cuh"

void plain_norm_forward(Gpu &gpu, const NormForward &op);
void plain_norm_backward(Gpu &gpu, const NormBackward &op);
