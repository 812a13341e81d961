/* A matmul of any shape: by cuBLASLt where it can, and otherwise by a plain kernel. */
#pragma once

#include "kernels/cuda/blas.cuh"

/* Returns the bias that is still to be added, where the library would not take it. */
const void *multiply(Gpu &gpu, Matmul p);
