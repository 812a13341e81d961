/* Sentences to vectors. */
#pragma once

#include "common/checkpoint/pooling.h"
#include "evaluator/progress.h"
#include "evaluator/vectors.h"

typedef struct {
    Instance *model; /* with its embedder */
    const Tokenizer *tokenizer;
    Pooling pooling;
    Pacer *pacer;
} Embedding;

/* From rows of ids, or of text. Both replace the vectors. */
bool embed_ids(const Embedding *embedding, const Rows *sentences, Vectors *vectors, Error *error);
bool embed_texts(const Embedding *embedding, const Rows *texts, Vectors *vectors, Error *error);

/* Copies values of the compute type from the device, as floats. */
bool download_vectors(Device *device, const void *from, const Vectors *to, Error *error);
