/* A model's parameters, as named tensors within one flat array. Gradients and optimizer state are
 * further arrays with the same layout, so that a step treats them all in a few passes. */
#pragma once

#include "common/base/error.h"
#include "kernels/ops.h"

typedef struct {
    char name[80];         /* as in a Hugging Face checkpoint */
    int64_t rows, columns; /* a vector has 0 rows */
    int64_t offset, count;
    float mean, deviation; /* of its initial values */
} Tensor;

/* Matrices come first, since only they decay. Padding between tensors is zero, and stays so. */
typedef struct {
    Tensor *tensors;
    int count;
    int64_t parameters;       /* without padding */
    int64_t matrices, length; /* where the matrices end, and where the array does */
} Layout;

bool layout_create(Layout *layout, int capacity, Error *error);
void layout_destroy(Layout *layout);

/* `padded_rows` reserves zero rows after a matrix's own; 0 is none. */
PRINTF_LIKE(4)
const Tensor *layout_add(Layout *layout, Tensor tensor, int64_t padded_rows, const char *name, ...);

/* Fixes the offsets, after the last tensor. */
void layout_finish(Layout *layout);

/* Draws the initial weights: a pure function of the seed and each tensor's name. */
bool layout_initialise(const Layout *layout, uint64_t seed, Device *device, float *weights,
                       Error *error);
