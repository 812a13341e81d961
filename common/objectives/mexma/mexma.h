/* MEXMA (Janeiro et al., 2024). A head unmasks each side of a pair with the help of the other
 * side's sentence embedding. Two more losses pull a pair's embeddings together, and spread those of
 * a batch apart (KoLeo). A contrastive term may be added.
 *
 * mexma.c has the arithmetic and the table's row, mexma_head.c the head's tensors, and
 * mexma_batch.c the packing of a batch and its memory. Only the row is for use outside them. */
#pragma once

#include "common/nn/lm_head.h"
#include "common/objectives/contrastive/contrastive_loss.h"

extern const Objective mexma_objective;

enum { TERM_SRC_MLM, TERM_TRG_MLM, TERM_CLS, TERM_KOLEO, TERM_CONTRASTIVE };

/* The model's `objective_state`. */
typedef struct {
    Transformer head;
    Linear tanh_layer, dense[MAX_DENSE], vocabulary; /* the first is model.pooler */
    Pooler pooler;                /* the model's, or a plain one where the losses pass that by */
    ContrastiveLoss *contrastive; /* or NULL */

    /* Each batch lays its activations out anew in `memory`, so that they lie close together. */
    PassMode mode; /* the most that a batch may keep */
    Arena memory;
    Batch *batch;
    LossCounts counts;
    TransformerPass encoder_pass, head_pass; /* which share a workspace */

    /* The encoder's first output rows are those of the masked sentences, sources first. The head
     * takes them, but for each first row the other side's clean sentence, pooled. */
    bool in_place; /* the pooling is the first token alone, so the encoder leaves it just there */
    const int32_t *first_rows; /* [2 pairs]: where each pooled sentence goes among them */
    const int32_t *pooled_at;  /* [tokens]: the inverse, with -1 for the other rows */
    const int32_t *other_rows; /* [outputs]: its own index for a row that the head takes; or -1 */
    const int32_t *targets;    /* the label of each row that the head keeps */

    const void *encoded; /* [outputs, width] */
    PoolerActivations pooler_activations;
    void *pooled, *before_tanh, *after_tanh, *d_pooled[2]; /* [2 pairs, width] */
    void *head_in;                                         /* [tokens, width] */
    void *dense_linear[MAX_DENSE], *dense_out[MAX_DENSE];  /* [targets, width] */
    LmHeadActivations lm_head;
    SentenceLoss sentence_loss;
} Mexma;

/* What the head is told of each sentence. */
static inline void *head_vectors(const Mexma *m) {
    return m->tanh_layer.weight ? m->after_tanh : m->pooled;
}

extern const ObjectiveHead mexma_head;

/* The row's `create`, `plan` and `count_items`. */
bool mexma_create(Model *model, Error *error);
bool mexma_plan(Model *model, const Workload *workload, Error *error);
void mexma_count_items(const Samples *samples, LossCounts *counts);

/* Packs a step's index-th micro-batch, lays out its activations and sends it. `step` is NULL where
 * there is no dropout. */
void mexma_send_batch(Model *model, const Samples *samples, const Step *step, int64_t index);
