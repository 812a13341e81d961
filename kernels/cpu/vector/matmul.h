/* Matmuls of any size, on all threads. Their bits do not depend on the number of threads. */
#pragma once

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/vector/simd.h"

/* A row-major matrix, used as it is or transposed. */
typedef struct {
    const float *data;
    int64_t gap; /* the elements between the end of a row, as it is stored, and the next */
    bool transposed;
} Operand;

/* Sees each finished piece of a row of C, from element `offset`, while it is still in cache. */
typedef void Epilogue(const void *context, int64_t offset, int64_t count);

/* C [rows, columns] = A [rows, depth] B [depth, columns], plus a bias or C's old value. */
typedef struct {
    int64_t rows, columns, depth;
    Operand a, b;
    float *c;
    int64_t c_gap; /* there is then no epilogue */
    bool accumulate;
    /* C is known to be symmetric, so little more than its upper triangle is computed, given to the
     * epilogue, and mirrored. There is then no gap in C, no bias and no accumulating. */
    bool symmetric;
    const float *bias;  /* [columns], or NULL */
    Epilogue *epilogue; /* or NULL */
    const void *context;
    const float *epilogue_array; /* shaped like C, and prefetched for the epilogue; or NULL */
} Matmul;

#define matmul_run ISA(matmul_run)
void matmul_run(Device *device, const Matmul *p);

/* The same on the calling thread, for operands that fit its cache and so are read in place. C is
 * dense and overwritten. `spare` has room for B with its columns padded to whole vectors. */
#define matmul_in_cache ISA(matmul_in_cache)
void matmul_in_cache(const Matmul *p, float *spare);

/* The same for a C of one row and operands with no gaps, which matmul_run hands on. */
#define matvec ISA(matvec)
void matvec(Device *device, const Matmul *p);
