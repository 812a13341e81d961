/* Multi-head self-attention (Vaswani et al., 2017), with its two projections:
 *
 *     q, k, v = in Wqkv + bqkv
 *     out     = dropout(softmax(q k' / sqrt(head size))) v Wo + bo
 *
 * Each sequence of a packing attends only to itself. Ownership and failure are as in layers.h. */
#pragma once

#include "common/nn/batch.h"
#include "common/nn/layers.h"

typedef struct {
    Linear qkv, out;
    int64_t heads;
    bool causal;
} SelfAttention;

typedef struct {
    void *qkv;          /* [rows, 3 width]; when generating, also the key-value cache */
    void *attended;     /* [rows, width] */
    void *selected;     /* [outputs, width]: the wanted rows of `attended`; the caller plans it */
    float *log_sum_exp; /* [heads, rows] */

    /* As the forward pass had them. */
    const void *in;
    Packing packing;
    Dropout dropout;
} AttentionActivations;

AttentionActivations attention_plan(const SelfAttention *layer, Arena *arena, int64_t rows);

/* From `in`, [rows, width], to `out`, [outputs, width]. `in` must outlive the backward pass. */
void attention_forward(const Parameters *p, const SelfAttention *layer, AttentionActivations *a,
                       const Packing *packing, Dropout dropout, const void *in, void *out);

/* Leaves the input's gradient in `work->d`, or with `add` adds it there. It overwrites
 * `work->branch`, which may be `d_out`, and with `add` also `work->d_residual`. The gradient of
 * `bo` is add_norm_backward's to find. */
void attention_backward(const Parameters *p, const SelfAttention *layer,
                        const AttentionActivations *a, const Workspace *work, const void *d_out,
                        bool add);
