/* Adds layers to a Layout with the names, shapes and initial values that torch.nn gives them. */
#pragma once

#include "common/nn/layers.h"

typedef enum {
    INIT_TORCH, /* torch.nn.Linear's own: uniform within 1 / sqrt(in), biases too */
    INIT_NORMAL,
    INIT_XAVIER_UNIFORM,
    INIT_XAVIER_NORMAL,
} InitMethod;

/* From a valid model.head_init. */
InitMethod init_named(const char *name);

typedef struct {
    Layout *layout;
    Part part;
    InitMethod method;
    float deviation; /* for INIT_NORMAL */
    bool in_block;
} Builder;

/* PREFIX.NAME.weight and PREFIX.NAME.bias. `names` is ended by NULL; several make one layer whose
 * outputs lie side by side, each `out` wide. */
Linear build_linear(const Builder *builder, const char *prefix, const char *const *names,
                    int64_t in, int64_t out);
#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

Norm build_norm(const Builder *builder, const char *prefix, const char *name, int64_t width,
                double epsilon);

/* The bias of a linear layer with this many inputs. */
Tensor bias_tensor(const Builder *builder, int64_t in, int64_t out);
