/* Sentences to vectors, pooled as the model's files say. An Embedder owns only its prompt. It fails
 * if the device does, or with STOPPED. */
#pragma once

#include "common/checkpoint/pooling.h"
#include "evaluator/progress.h"
#include "evaluator/vectors.h"

typedef struct {
    Model *model; /* created to embed, by the time that it is used */
    const Tokenizer *tokenizer;
    EvalProgress *progress;
    Buffer prompt;    /* goes before each sentence */
    int64_t unpooled; /* tokens at the start of each */
    int64_t width;    /* of a vector */
} Embedder;

/* With the prompt of that name, as pooling_prompt takes it. Closing is safe after a failure, and on
 * {0}. */
bool embedder_open(Embedder *embedder, const ModelFiles *stored, const char *prompt, Model *model,
                   EvalProgress *progress, Error *error);
void embedder_close(Embedder *embedder);

/* From rows of text, or of ids, which may have their prompt already. Both replace the vectors. */
bool embed_texts(const Embedder *embedder, const Rows *texts, Vectors *vectors, Error *error);
bool embed_ids(const Embedder *embedder, const Rows *sentences, bool prompted, Vectors *vectors,
               Error *error);

/* Copies values of the compute type from the device, as floats. */
bool download_vectors(Device *device, const void *from, const Vectors *to, Error *error);
