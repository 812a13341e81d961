/* MEXMA (Janeiro et al., 2024). A head unmasks each side of a pair with the help of the other
 * side's sentence embedding. Two more losses pull a pair's embeddings together, and spread those of
 * a batch apart (KoLeo).
 *
 * mexma.c has the arithmetic and the table's row, mexma_head.c the head's tensors, and
 * mexma_batch.c the packing of a batch and its memory. Only the row is for use outside them. */
#pragma once

#include "common/nn/lm_head.h"
#include "common/objectives/objective.h"

extern const Objective mexma_objective;

enum { TERM_SRC_MLM, TERM_TRG_MLM, TERM_CLS, TERM_KOLEO };

/* The model's `objective_state`. */
typedef struct {
    Transformer head;
    Linear pooler, dense[MAX_DENSE], vocabulary;

    /* Each batch lays its activations out anew in `memory`, so that they lie close together. */
    PassMode mode; /* the most that a batch may keep */
    Arena memory;
    Batch *batch;
    LossCounts counts;
    TransformerPass encoder_pass, head_pass; /* which share a workspace */

    /* The encoder's output rows are the head's: those of the masked sentences, sources first,
     * except that each first row comes from the other side's clean sentence. */
    const int32_t *first_rows;   /* [2 pairs]: where each embedding lies among them */
    const int32_t *embedding_at; /* [tokens]: the inverse, with -1 for the other rows */
    const int32_t *other_rows;   /* [tokens]: a row's own index; -1 for a first one, or padding */
    const int32_t *targets;      /* the label of each row that the head keeps */

    void *firsts, *embeddings, *d_embeddings, *d_firsts;  /* [2 pairs, width] */
    void *head_in;                                        /* [tokens, width] */
    void *dense_linear[MAX_DENSE], *dense_out[MAX_DENSE]; /* [targets, width] */
    LmHeadActivations lm_head;
    SentenceLoss sentence_loss;
} Mexma;

extern const ObjectiveHead mexma_head;

/* The row's `create`, `plan` and `count_items`. */
bool mexma_create(Model *model, Error *error);
bool mexma_plan(Model *model, const Workload *workload, Error *error);
void mexma_count_items(const Samples *samples, LossCounts *counts);

/* Packs a step's index-th micro-batch, lays out its activations and sends it. `step` is NULL where
 * there is no dropout. */
void mexma_send_batch(Model *model, const Samples *samples, const Step *step, int64_t index);
