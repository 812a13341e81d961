/* Matmuls through cuBLASLt. The Gpu owns the handle, the workspace and a cache of plans between
 * blas_open and blas_close. Errors go to Gpu::fail. */
#pragma once

#include "kernels/cuda/gpu.cuh"

/* A row-major matrix of the compute type, used as it is or transposed. */
struct Operand {
    const void *data;
    bool transposed;
    int64_t gap;    /* the elements between the end of a row, as it is stored, and the next */
    int64_t stride; /* in a batch, the elements from one matrix's start to the next's */
};

/* C [rows, columns] = A [rows, depth] B [depth, columns], summed in float32. */
struct Matmul {
    int64_t rows, columns, depth;
    Operand a, b;
    void *c;
    bool gradient;    /* C is float32; otherwise it has the compute type */
    const void *bias; /* [columns] of the compute type, or NULL; not for a gradient */
    bool add;         /* to what C holds */
    int64_t c_gap;
    int64_t batch = 1; /* that many products. Strides must be multiples of 256 bytes */
    int64_t c_stride;
};

/* Of the library that was loaded: 130002 is 13.0.2. */
int blas_version();

void blas_open(Gpu &gpu);
void blas_close(Gpu &gpu);

/* False, having done nothing, where the library offers no algorithm for this matmul. */
bool blas_multiply(Gpu &gpu, const Matmul &matmul);
