/* Passes with no gradient: the next token's logits, the embeddings of sentences, and the losses
 * of chosen tokens.
 *
 * Plan for one of the three. Then fill the batch with batch_start and batch_add, and call it. A
 * result lies on the device, and lasts until the next call. The arena owns the memory. */
#pragma once

#include "common/nn/lm_head.h"
#include "common/nn/pooler.h"
#include "common/nn/transformer.h"

typedef struct {
    Batch *batch;
    TransformerPass pass;
    LmHeadActivations head;
    PoolerActivations pooled;
    int64_t enough_rows;  /* for fast matmuls; a batch has room for more if one sequence needs it */
    int64_t cache_length; /* the positions in each layer's key-value cache */
} Inference;

/* For a prompt, and as many tokens after it. */
bool inference_plan_logits(Inference *inference, const Transformer *t, Arena *arena, int64_t prompt,
                           int64_t continuation, Error *error);

/* For batches of sequences with up to `longest` tokens each. */
bool inference_plan_embeddings(Inference *inference, const Transformer *t, const Pooler *pooler,
                               Arena *arena, int64_t longest, Error *error);
bool inference_plan_losses(Inference *inference, const Transformer *t, Arena *arena,
                           int64_t longest, Error *error);

/* The logits after the last token of the batch's one sequence: [vocab]. Tokens that begin after
 * the first position continue the sequence of the calls before, from their keys and values. */
const void *inference_logits(Inference *inference, const Parameters *p, const Transformer *t);

/* [sequences, the pooler's width]. Each sequence begins with a prompt of that many tokens. */
const void *inference_embeddings(Inference *inference, const Parameters *p, const Transformer *t,
                                 const Pooler *pooler, int64_t prompt);

/* The loss of each row whose target is not negative, in their order. The model must be causal: a
 * sequence that begins as the one before it does shares those rows, which are computed once. */
const float *inference_losses(Inference *inference, const Parameters *p, const Transformer *t);
