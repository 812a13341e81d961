/* How each kind of case calls its operations. The comments name what its sizes mean. */
#pragma once

#include "kernels/check/case_run.h"

enum {
    DROPOUT = 1U << 0,
    MINIMAL = 1U << 1, /* without the operation's optional tensors */
    OUT_IN = 1U << 2,
    GELU_TANH = 1U << 3,
    GELU_EXACT = 1U << 4,
    CAUSAL = 1U << 5,
    SATURATED = 1U << 6, /* inputs large enough to saturate an exponential */
    INFINITE_GRADIENT = 1U << 7,
    NAN_LOSS = 1U << 8,
    LOSS_SCALING = 1U << 9, /* with a dynamic loss scale, one step short of growing */
    TOKEN_TYPE = 1U << 10,
    DUPLICATES = 1U << 11, /* three embeddings are the same */
    OVERWRITE = 1U << 12,  /* gradients are written, and not added to */
    ADD_TO_D_IN = 1U << 13,
    STRIDED = 1U << 14,     /* with gaps after rows; q, k and v are separate */
    IGNORED = 1U << 15,     /* the first two targets are negative, or the last token is padding */
    RMS = 1U << 16,         /* with RMSNorm */
    ROUNDED = 1U << 17,     /* the tables hold the compute type */
    FROZEN = 1U << 18,      /* parameters get no gradient */
    SECOND_RANK = 1U << 19, /* another call computes the first half of the micro-batches */
    OWN_RATE = 1U << 20,    /* an update at the embeddings' rate */
    STARTUP = 1U << 21,     /* for the start-up check, where a false alarm costs a fast kernel */
};

/* rows, width, vocabulary */
void case_embed(CaseRun *t, const Case *c);
/* rows, in, out */
void case_linear(CaseRun *t, const Case *c);
/* rows, rank, out: the products of a LoRA adapter. With STRIDED, it has some columns of a layer */
void case_low_rank(CaseRun *t, const Case *c);
/* rows, width */
void case_swiglu(CaseRun *t, const Case *c);
/* rows, heads, head size; a third as many are key-value heads */
void case_rope(CaseRun *t, const Case *c);
/* rows, width */
void case_norm(CaseRun *t, const Case *c);
/* rows, width, rows to gather from; without those it works in place */
void case_gather_add(CaseRun *t, const Case *c);
/* heads, head size, key-value heads */
void case_attention(CaseRun *t, const Case *c);
/* heads, head size, length; with STRIDED, two heads share a key-value head */
void case_decode(CaseRun *t, const Case *c);
/* rows, classes, stride */
void case_loss(CaseRun *t, const Case *c);
/* pairs, width */
void case_sentences(CaseRun *t, const Case *c);
/* width, in every mode; without MINIMAL, some rows are skipped */
void case_pool(CaseRun *t, const Case *c);
/* count, with every function */
void case_activate(CaseRun *t, const Case *c);
/* rows, width; with IGNORED, two rows are zeros */
void case_unit(CaseRun *t, const Case *c);
/* micro-batches, pairs in each, width; without MINIMAL, a margin and hard negatives, some absent */
void case_contrastive(CaseRun *t, const Case *c);
/* rows, width, rows of the targets */
void case_squared_error(CaseRun *t, const Case *c);
/* rows and columns of each of four tiles, k; with DUPLICATES, most cosines tie */
void case_nearest(CaseRun *t, const Case *c);
/* count, earlier updates, clip; with FROZEN, the weights missed five updates */
void case_update(CaseRun *t, const Case *c);
/* count, and the floats by which they miss alignment */
void case_squares(CaseRun *t, const Case *c);
/* floats, which are copied and then hashed */
void case_checksum(CaseRun *t, const Case *c);
/* rows, columns, matrices; with IGNORED, the last has no gradient and no momentum; with STRIDED,
 * a GPU multiplies in strips, as it does for large ones */
void case_muon(CaseRun *t, const Case *c);
/* count */
void case_histogram(CaseRun *t, const Case *c);
