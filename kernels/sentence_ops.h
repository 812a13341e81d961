/* The arguments of the operations on sentence embeddings: pooling, what follows it, the losses, and
 * the search for neighbours. They are part of the table in ops.h, and its rules hold here. */
#pragma once

#include <stdint.h>

typedef struct StepState StepState;

/* Two losses on the embeddings of sentence pairs, both computed in float32.
 *
 * alignment[i] is the mean squared difference between the sides of pair i.
 * spread[i] is KoLeo's -log(|x - y + 1e-8| + 1e-8), where x is embedding i at unit length and y is
 * the nearest other one of its side, the first on a tie. It is 0 for a lone pair.
 *
 * Given a `state`, it also writes the gradient of loss_scale x the weighted sums of both. None
 * flows through the choice of y, nor where x equals y: a repeated sentence cannot be moved away
 * from itself, and the formula would give 1e8. */
typedef struct {
    int64_t pairs, width;
    float alignment_weight, spread_weight;
    const StepState *state;
    const void *embeddings; /* [2, pairs, width]: the sources, then the targets */
    void *d_embeddings;
    float *alignment; /* [pairs] */
    float *spread;    /* [2, pairs] */
    /* Scratch. */
    float *units;     /* [2, pairs, width] */
    float *factors;   /* [2, pairs, 2] */
    int32_t *nearest; /* [2, pairs] */
} SentenceLoss;

#define KOLEO_EPSILON 1e-8F

/* How a sentence's vector comes from those of its tokens, in sentence-transformers' order. */
typedef enum {
    POOL_FIRST,
    POOL_MAX,
    POOL_MEAN,
    POOL_MEAN_SQRT,
    POOL_WEIGHTED_MEAN,
    POOL_LAST,
    POOLING_MODES
} PoolingMode;

/* out[s] = the rows of sequence s, pooled with float32 sums. Its first `skips[s]` rows are left
 * out, but never its last. A row's weight in the weighted mean is its place in the whole sequence,
 * from 1. */
typedef struct {
    int64_t sequences, width;
    int64_t out_gap; /* the elements of `out` between the end of a row and the next */
    PoolingMode mode;
    const int32_t *offsets; /* [sequences + 1]: the first row of each; none is empty */
    const int32_t *skips;   /* [sequences], or NULL for 0 */
    const void *in;         /* [rows, width] */
    void *out;              /* [sequences, width] */
} PoolRows;

/* Adds to the rows of `d_in` that were pooled. Of equal maxima, the first takes the gradient. */
typedef struct {
    PoolRows forward;  /* as it was run, with `in` intact; its `out` is not read */
    const void *d_out; /* with the gap of `out` */
    void *d_in;
} PoolRowsBackward;

/* The activations of sentence-transformers' Dense module. The GELU is the exact one. */
typedef enum {
    POINTWISE_TANH,
    POINTWISE_RELU,
    POINTWISE_GELU,
    POINTWISE_SIGMOID,
    POINTWISE_SILU
} Pointwise;

/* out = function(in) */
typedef struct {
    int64_t count;
    Pointwise function;
    const void *in;
    void *out;
} ActivateForward;

typedef struct {
    int64_t count;
    Pointwise function;
    const void *in; /* of the forward pass */
    void *d_values; /* the gradient of its output, replaced by that of `in` */
} ActivateBackward;

/* out[r] = in[r] / max(|in[r]|, UNIT_EPSILON), as torch.nn.functional.normalize has it. */
typedef struct {
    int64_t rows, width;
    const void *in;
    void *out;
} UnitForward;

typedef struct {
    int64_t rows, width;
    const void *in;
    void *d_values; /* as for ActivateBackward */
} UnitBackward;

#define UNIT_EPSILON 1e-12F

/* Hashes of a sentence and of its translation. A hard negative has its own hash for both, and one
 * that is absent has 0. */
typedef struct {
    uint64_t own, partner;
} SentenceTag;

/* The embeddings of a whole step, as [batches, columns, batch, stride]: in each micro-batch the
 * sources, then their targets, and with a third column their hard negatives. Only the first `width`
 * values of each count, and their cosines are computed in float32, with UNIT_EPSILON.
 *
 * A source chooses among all targets and hard negatives, and a target among all sources. A logit is
 * scale x the cosine, from which `margin` is first taken for the translation. Any other candidate
 * is left out if it is absent, or if its tag shares a hash with the chooser's.
 *
 * No matrix of logits is stored. A call computes only the micro-batches from `first` to before
 * `end`, so that ranks can share the work. */
typedef struct {
    int64_t batches, columns, batch, width, stride;
    int64_t first, end;
    float scale, margin;
    const void *embeddings;
    const SentenceTag *tags; /* [batches, columns, batch] */
    float *inverse_lengths;  /* likewise: the forward pass writes them all */
    float *log_sum_exp;      /* [batches, 2, batch]: of each chooser's logits */
    float *losses;           /* [end - first, 2, batch]: each chooser's cross-entropy */
} Contrastive;

/* Needs the `log_sum_exp` of every micro-batch. Adds to the first `width` values of each row the
 * gradient of weight x loss_scale x the sum of the losses of all choosers in the step. */
typedef struct {
    Contrastive forward;
    float weight;
    const StepState *state;
    void *d_embeddings; /* [end - first, columns, batch, stride] */
} ContrastiveBackward;

/* losses[r] = the mean of (values[r] - targets[r % target_rows])^2, in float32. Given a `state`, it
 * also writes the gradient of weight x loss_scale x their sum. */
typedef struct {
    int64_t rows, target_rows, width;
    float weight;
    const StepState *state;
    const void *values, *targets;
    void *d_values;
    float *losses;
} SquaredError;

/* One that has not been found yet has a cosine of -INFINITY and a row of -1. */
typedef struct {
    float cosine;
    int32_t row;
} Neighbour;

/* Merges a tile of the cosines between two sets into the lists of nearest neighbours of both. A
 * list is in the order of falling cosine, and of rising row among equals. NaN never enters one.
 * Tiles come so that each list sees rising rows. Only a device in fp32 is given this. */
typedef struct {
    int64_t rows, columns;           /* of the tile */
    int64_t first_row, first_column; /* where it lies in the whole matrix */
    int64_t row_k, column_k;         /* the lengths of the lists, from 1 to 1024 */
    const float *cosines;            /* [rows, columns] */
    Neighbour *of_rows;              /* [rows, row_k]: the lists of the tile's own rows */
    Neighbour *of_columns;           /* [columns, column_k] */
} KeepNearest;
