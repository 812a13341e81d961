/* A model's parameters, as named tensors within one flat array. Gradients and optimizer state are
 * further arrays with the same layout, so that a step treats them all in a few passes. */
#pragma once

#include "common/base/error.h"
#include "kernels/ops.h"

/* Which of a checkpoint's files holds a tensor. */
typedef enum { PART_MODEL, PART_HEAD, PARTS } Part;

typedef struct {
    char name[80];         /* as in a Hugging Face checkpoint */
    int64_t rows, columns; /* a vector has 0 rows */
    int64_t offset, count;
    float mean, deviation; /* of its initial values */
    bool uniform;          /* rather than normal */
    bool joined; /* it starts where the tensor before it ends, so that both make one layer */
    Part part;
    int64_t outputs; /* of a block's linear layer, whose weight this is; otherwise 0 */
} Tensor;

/* Matrices come first, since only they decay. Padding between tensors is zero, and stays so. */
typedef struct {
    Tensor *tensors;
    int count;
    int64_t parameters;       /* that are trained */
    int64_t matrices, length; /* where the matrices end, and where the array does */
} Layout;

bool layout_create(Layout *layout, int capacity, Error *error);
void layout_destroy(Layout *layout);

/* `room` reserves zeros after a tensor's own elements, up to that many; 0 is none. */
PRINTF_LIKE(4)
const Tensor *layout_add(Layout *layout, Tensor tensor, int64_t room, const char *name, ...);

/* Fixes the offsets, after the last tensor. */
void layout_finish(Layout *layout);

bool layout_has(const Layout *layout, Part part);

/* Draws a part's initial weights: a pure function of the seed and each tensor's name. */
bool layout_initialise(const Layout *layout, Part part, uint64_t seed, Device *device,
                       float *weights, Error *error);
