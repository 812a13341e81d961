/* Matrix products of any size, on all threads. */
#pragma once

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/vector/simd.h"

/* A dense row-major matrix, used as it is or transposed. */
typedef struct {
    const float *data;
    bool transposed;
} Operand;

/* Sees each finished piece of a row of C, from element `offset`, while it is still in cache. */
typedef void Epilogue(const void *context, int64_t offset, int64_t count);

/* C [rows, columns] = A [rows, depth] B [depth, columns], plus a bias or C's old value. */
typedef struct {
    int64_t rows, columns, depth;
    Operand a, b;
    float *c;
    bool accumulate;
    const float *bias;  /* [columns], or NULL */
    Epilogue *epilogue; /* or NULL */
    const void *context;
    const float *beside; /* an array like C that the epilogue uses, to be fetched ahead; or NULL */
} Product;

void ISA(product_run)(Device *device, const Product *product);

/* The same for a C of one row, which product_run hands on. */
void ISA(product_of_row)(Device *device, const Product *product);
