/* Passes that need no loss: the next token's logits, and the hidden states of sentences.
 *
 * Fill the batch with batch_start and batch_add, and then call one of the two. A result lies on the
 * device in the compute type, and lasts until the next call. The arena owns the memory. */
#pragma once

#include "common/nn/transformer.h"

typedef struct {
    Batch *batch;
    TransformerPass pass;
    void *logits; /* under PASS_GENERATE */
} Inference;

/* With PASS_GENERATE for inference_logits, and PASS_INFER for inference_states. */
bool inference_plan(Inference *inference, const Transformer *t, Arena *arena, PassMode mode,
                    Error *error);

/* The logits after the last token of the batch's one sequence: [vocab]. A single token after the
 * first position continues the sequence of the calls before, from their keys and values. */
const void *inference_logits(Inference *inference, const Parameters *p, const Transformer *t);

/* The last layer's output: [rows, width], or with `first_only`, [sequences, width]. */
const void *inference_states(Inference *inference, const Parameters *p, const Transformer *t,
                             bool first_only);
