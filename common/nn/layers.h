/* Layers that models share: each binds named parameters to an operation of the table. */
#pragma once

#include "common/nn/arena.h"
#include "common/nn/parameters.h"

/* The arrays that a Layout describes, on one device. */
typedef struct {
    Device *device;
    float *weights;
    void *narrow;     /* the weights in the compute type, where that is not float32; else NULL */
    float *gradients; /* NULL unless training */
    bool accumulate;  /* a backward pass adds to the gradients; a step's first writes them */
    /* Where set, it hears that a backward pass has done with the matrices from an offset on. */
    void (*on_finished)(void *listener, int64_t offset);
    void *listener;
} Parameters;

static inline float *weights_of(const Parameters *p, const Tensor *tensor) {
    return tensor ? p->weights + tensor->offset : NULL;
}

/* Brings `narrow` up to date, after weights were loaded. The optimizer keeps it so. */
void parameters_narrow(const Parameters *p, const Layout *layout);

static inline float *gradients_of(const Parameters *p, const Tensor *tensor) {
    return tensor ? p->gradients + tensor->offset : NULL;
}

/* Before a table's rows are added to: in a step's first pass, those that it skips must be zero. */
void sparse_gradient_begin(const Parameters *p, const Tensor *table);

static inline void gradients_finished(const Parameters *p, const Tensor *from) {
    if (p->on_finished) p->on_finished(p->listener, from->offset);
}

typedef struct {
    const Tensor *weight, *bias; /* the bias may be NULL */
    int64_t in_width, out_width;
    WeightLayout layout;
} Linear;

typedef struct {
    const Tensor *gain, *bias;
    float epsilon;
    bool fixed_bias;
} Norm;

/* What a LayerNorm leaves for the layers after it and for its backward pass. */
typedef struct {
    void *sum, *out;
    float *statistics;
} Normed;

Normed normed_take(Arena *arena, int64_t rows, int64_t width, size_t element_size);

/* Fails unless this many heads divide the width into a size that attention takes. */
bool heads_check(int64_t width, int64_t heads, const char *key, Error *error);

static inline void mix(const Parameters *p, Mix op) {
    p->device->ops->mix(p->device, &op);
}

/* These complete `op` with the layer's shape and parameters, and run it. A linear layer's bias gets
 * its gradient from whichever operation has the output's gradient in hand, so the caller names it.
 */
void linear_forward(const Parameters *p, const Linear *layer, LinearForward op);
void linear_backward(const Parameters *p, const Linear *layer, LinearBackward op);
void norm_forward(const Parameters *p, const Norm *layer, const Normed *to, NormForward op);
void norm_backward(const Parameters *p, const Norm *layer, const Normed *saved, NormBackward op);

/* The same for a LayerNorm over a residual and a branch that `last` ended, whose bias it serves
 * too; `last` may be NULL. Returns the branch's gradient, which without dropout is the residual's
 * own. */
const void *residual_backward(const Parameters *p, const Norm *layer, const Normed *saved,
                              const Linear *last, NormBackward op);

/* The same for attention whose rows are [3, heads, head_size], as one linear layer makes them. The
 * rows from `used` on are padding, and get zeros. */
Attention attention_over(const Device *device, void *qkv, Attention op);
void attention_forward(Device *device, const Attention *op, int64_t used);
void attention_backward(Device *device, const Attention *op, int64_t used, const void *d_out,
                        void *d_qkv, float *scratch);

/* Cross-entropy of a projection onto the vocabulary, a chunk of rows at a time, so that the logits
 * of a whole batch never exist. With a `state`, it runs the backward pass of each chunk too. */
typedef struct {
    int64_t rows, classes, chunk;
    int64_t used; /* the rows after these are padding, with no target, loss or gradient */
    const int32_t *targets;
    int64_t split; /* the rows before this take the first weight, and the rest the second */
    float weights[2];
    const StepState *state;
    void *in, *d_in;
    void *in_linear;  /* where `in` came out of the exact GELU, what went in; else NULL */
    float *d_in_bias; /* and the gradient of the bias before that GELU */
    void *logits;     /* [chunk, the layer's out_width] */
    float *losses;    /* [used] */
} VocabularyLoss;

void vocabulary_loss(const Parameters *p, const Linear *layer, const VocabularyLoss *loss);

/* The vocabulary rounded up to suit vector units and tensor cores, and the rows in a chunk. */
int64_t vocabulary_padded(int64_t classes);
int64_t vocabulary_chunk(const Device *device, int64_t classes, int64_t rows);
