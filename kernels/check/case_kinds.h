/* How each kind of case calls its operations. The comments name what its sizes mean. */
#pragma once

#include "kernels/check/cases.h"

enum {
    DROP = 1U << 0,
    BARE = 1U << 1, /* without the operation's optional tensors */
    OUT_IN = 1U << 2,
    TANH = 1U << 3,
    EXACT = 1U << 4,
    CAUSAL = 1U << 5,
    STEEP = 1U << 6, /* inputs large enough to saturate an exponential */
    BAD_GRADIENT = 1U << 7,
    BAD_LOSS = 1U << 8,
    SCALED = 1U << 9, /* with a dynamic loss scale, one step short of growing */
    TYPED = 1U << 10,
    TWINS = 1U << 11, /* three embeddings are the same */
    FRESH = 1U << 12, /* gradients are written, and not added to */
    ONTO = 1U << 13,  /* with add_to_d_in */
    APART = 1U << 14, /* q, k and v lie apart, with gaps after their rows and padding at the end */
};

/* rows, width, vocabulary */
void case_embed(Trial *t, const Case *c);
/* rows, in, out */
void case_linear(Trial *t, const Case *c);
/* rows, width */
void case_norm(Trial *t, const Case *c);
/* rows, width, rows to gather from; without those it works in place */
void case_mix(Trial *t, const Case *c);
/* count */
void case_squash(Trial *t, const Case *c);
/* heads, head size, key-value heads */
void case_attention(Trial *t, const Case *c);
/* heads, head size, length; with APART, two heads share a key-value head */
void case_decode(Trial *t, const Case *c);
/* rows, classes, stride */
void case_loss(Trial *t, const Case *c);
/* pairs, width */
void case_sentences(Trial *t, const Case *c);
/* count, earlier updates, clip */
void case_update(Trial *t, const Case *c);
/* rows, columns */
void case_muon(Trial *t, const Case *c);
/* count */
void case_histogram(Trial *t, const Case *c);
