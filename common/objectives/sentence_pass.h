/* One pass of an encoder and its pooler over a micro-batch of pairs, for the objectives whose loss
 * needs only the embeddings. The model's arena owns its memory. */
#pragma once

#include "common/models/model.h"

typedef struct {
    /* Each batch lays its activations out anew in `memory`, so that they lie close together. */
    PassMode mode; /* the most that a batch may keep */
    Arena memory;
    Batch *batch;
    TransformerPass encoder;
    PoolerActivations pooled;
} SentencePass;

/* For up to `columns` sequences of each pair. */
bool sentence_pass_plan(SentencePass *pass, Model *model, const Workload *workload, int columns,
                        Error *error);

/* Embeds the first `columns` sequences of each pair of a step's index-th micro-batch, as
 * [columns, pairs, width]. `step` is NULL where there is no dropout. */
void *sentence_pass_forward(SentencePass *pass, const Model *model, const Samples *samples,
                            int columns, const Step *step, int64_t index);

/* From their gradient, which it overwrites, to that of every parameter. */
void sentence_pass_backward(SentencePass *pass, const Model *model, void *d_embeddings);

/* Counts the tokens of the first `columns` sequences of each pair. */
int64_t pair_tokens_of(const Samples *samples, int columns);
