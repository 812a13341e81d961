/* Linear layers and norms: each binds named parameters to an operation of kernels/ops.h.
 *
 * A layer holds only pointers into its Layout, and needs no destroying. Forward and backward calls
 * queue work on the device, and cannot fail: the device remembers a failure for device_finish. */
#pragma once

#include "common/nn/arena.h"
#include "common/nn/parameters.h"

typedef enum {
    INIT_NORMAL,
    INIT_TORCH, /* torch.nn.Linear's own: uniform within 1 / sqrt(in), biases too */
    INIT_XAVIER_UNIFORM,
    INIT_XAVIER_NORMAL,
} InitMethod;

typedef enum {
    BIAS_TRAINED,
    BIAS_ZERO, /* it stays so, and is stored only because transformers expects it */
    BIAS_ABSENT,
} BiasMode;

/* How the layers that are being added to a layout are named, stored and initialised. */
typedef struct {
    Layout *layout;
    Part part;
    const char *prefix; /* a layer's tensors are PREFIX NAME .weight and .bias */
    WeightLayout weights;
    InitMethod init;
    float std; /* for INIT_NORMAL */
    BiasMode bias;
    NormKind norm;
    bool in_block;
} LayerOptions;

enum { MAX_FUSED = 3 };

/* A layer's LoRA adapters: one for each of its projections that is a target. See lora.h. */
typedef struct {
    int64_t count, rank;
    const Tensor *a; /* the first's; together they are [count x rank, in] */
    struct {
        const Tensor *b;       /* [width, rank] */
        int64_t column, width; /* of the layer's output */
    } parts[MAX_FUSED];
    float scale;
    Dropout dropout; /* with no keys yet */
} Adapters;

typedef struct {
    const Tensor *weight, *bias; /* the bias may be NULL */
    int64_t in_width, out_width;
    WeightLayout layout;
    Adapters adapters;
} Linear;

/* One of several layers with the same input, which run as one matmul. */
typedef struct {
    const char *name;
    int64_t out_width;
} Projection;

Linear linear_create(const LayerOptions *options, const char *name, int64_t in, int64_t out);
Linear linear_create_fused(const LayerOptions *options, int64_t in, const Projection *parts,
                           int count);

/* The bias of a linear layer, not yet added. */
Tensor linear_bias(const LayerOptions *options, int64_t in, int64_t out);

/* These complete `op` with the layer's shape and parameters, and run it, without any adapters. The
 * bias gets its gradient from whichever operation has the output's gradient in cache, so the caller
 * names it. */
void linear_forward(const Parameters *p, const Linear *layer, LinearForward op);
void linear_backward(const Parameters *p, const Linear *layer, LinearBackward op);

typedef struct {
    NormKind kind;
    const Tensor *gain, *bias; /* RMSNorm has no bias */
    float epsilon;
} Norm;

Norm norm_create(const LayerOptions *options, const char *name, int64_t width, double epsilon);

/* A sub-layer's output, on its way to the residual stream. */
typedef struct {
    int64_t rows;
    const void *values; /* [rows, width] */
    Dropout dropout;    /* still to be applied */
    const Tensor *bias; /* of the linear layer that made it, or NULL */
} Branch;

typedef struct {
    void *sum, *out;   /* [rows, width] */
    float *statistics; /* [rows, 2] */
    Branch branch;     /* as the forward pass had it */
} NormActivations;

NormActivations norm_plan(Arena *arena, int64_t rows, int64_t width);

/* sum = residual + dropout(branch), and out = norm(sum), in one kernel. `residual` may be NULL
 * for zero. */
void add_norm_forward(const Parameters *p, const Norm *layer, NormActivations *a,
                      const void *residual, Branch branch);

/* Takes the four gradients of `op`, and finds that of the branch's bias too. Returns the branch's
 * gradient, which without dropout is `d_residual` itself. */
const void *add_norm_backward(const Parameters *p, const Norm *layer, const NormActivations *a,
                              NormBackward op);

/* out[r] = in[map[r]], and zeros where that is -1. Returns `out`; or with no map, `in` as it is. */
const void *gather_rows(const Parameters *p, const void *in, const int32_t *map, int64_t rows,
                        int64_t width, void *out);

/* out[r] += in[map[r]], where that is not -1; or with no map, in[r]. */
void add_rows(const Parameters *p, const void *in, const int32_t *map, int64_t rows, int64_t width,
              void *out);

void copy_rows(const Parameters *p, const void *in, int64_t rows, int64_t width, void *out);

/* Zeros the rows from `first` to before `end` of a tensor of the compute type. */
void clear_rows(Device *device, void *tensor, int64_t width, int64_t first, int64_t end);

/* What the adapters of a pass work in. */
typedef struct {
    void *low, *d_low;    /* [rows, MAX_FUSED x rank] */
    void *dropped;        /* [rows, the widest input]; NULL without dropout */
    const uint64_t *keys; /* of the rows at hand */
} AdapterWork;

/* The buffers that all layers of a pass share. Only `d` holds anything between them. The first
 * three have room for the heads too, where those are wider than the model. */
typedef struct {
    void *branch;             /* [rows, width]: a sub-layer's output, and later its gradient */
    void *d;                  /* [rows, width]: the gradient of the next layer's input */
    void *d_residual;         /* [rows, width] */
    void *d_wide;             /* the gradients within attention, or within the MLP */
    float *attention_scratch; /* [heads, rows] */
    AdapterWork adapters;
} Workspace;
