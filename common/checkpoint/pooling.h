/* How a sentence's embedding comes from an encoder, as sentence-transformers' files declare it.
 * Without those it is the first token, over the model's whole context. */
#pragma once

#include "common/checkpoint/model_files.h"

typedef struct {
    enum { POOL_FIRST, POOL_MEAN, POOL_MAX } mode;
    int64_t longest; /* tokens */
    bool lower, normalise;
    int64_t width; /* of an embedding */
    /* A linear layer after the pooling, as LaBSE has; or NULL. */
    float *weight, *bias; /* [width, the encoder's width], and [width] */
    bool tanh;
} Pooling;

/* Freeing is safe after a failure, and on {0}. */
bool pooling_read(Pooling *pooling, const ModelFiles *model, Error *error);
void pooling_free(Pooling *pooling);

/* The files that declare the first token. */
bool pooling_write(const TransformerConfig *encoder, const char *folder, Error *error);
