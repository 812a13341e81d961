/* A contrastive loss whose negatives are all the other sentences of a step, on every rank.
 *
 * With several micro-batches it caches gradients (Gao et al., 2021): each is embedded once, the
 * loss gives the gradient of all embeddings, and then each is embedded again, with the same
 * dropout, to go back through the encoder. The model's arena owns the memory. */
#pragma once

#include "common/models/model.h"

typedef struct ContrastiveLoss ContrastiveLoss;

/* The settings that it takes, for an objective's `keys`. */
#define CONTRASTIVE_KEYS "loss.scale\nloss.margin\nloss.widths\n"

/* For embeddings of this width, and `columns` sentences in each pair. It is one of the objective's
 * terms, which counts SIDES items for each pair. */
ContrastiveLoss *contrastive_loss_plan(Model *model, const Workload *workload, int term,
                                       int columns, int64_t width, Error *error);

/* The two halves of a pass over a micro-batch. */
typedef struct {
    /* Returns its embeddings, [columns, pairs, width]. */
    const void *(*forward)(Model *model, const Step *step, int64_t index);
    /* For the micro-batch that was embedded last. It may overwrite their gradient. */
    void (*backward)(Model *model, const LossScales *scales, void *d_embeddings);
} EncoderPasses;

/* A whole `train_step`. */
bool contrastive_loss_step(ContrastiveLoss *loss, Model *model, const Step *step,
                           const EncoderPasses *passes);

/* Adds the loss of one batch by itself, for an evaluation. */
void contrastive_loss_score(ContrastiveLoss *loss, const Model *model, const Samples *samples,
                            const void *embeddings, const LossScales *scales);
