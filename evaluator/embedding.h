/* Sentences to vectors, pooled as the model's files say. An Embedder borrows all but `pooling`. It
 * fails if the device does, or with STOPPED. */
#pragma once

#include "common/checkpoint/pooling.h"
#include "evaluator/progress.h"
#include "evaluator/vectors.h"

typedef struct {
    Model *model; /* created to embed */
    const Tokenizer *tokenizer;
    Pooling pooling;
    EvalProgress *progress;
} Embedder;

/* From rows of ids, or of text. Both replace the vectors. */
bool embed_ids(const Embedder *embedder, const Rows *sentences, Vectors *vectors, Error *error);
bool embed_texts(const Embedder *embedder, const Rows *texts, Vectors *vectors, Error *error);

/* Copies values of the compute type from the device, as floats. */
bool download_vectors(Device *device, const void *from, const Vectors *to, Error *error);
