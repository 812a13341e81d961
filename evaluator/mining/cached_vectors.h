/* The unit vectors of some sentences, embedded into a file of the cache and mapped from it.
 *
 * The file is the float32 rows, and then a checksum for each chunk of rows. A chunk that fails its
 * checksum is embedded, whether it was never written, torn by a crash or damaged since. */
#pragma once

#include "evaluator/embedding.h"
#include "evaluator/mining/cache.h"

typedef struct {
    uint64_t key;    /* of all that decides the vectors */
    int64_t reused;  /* rows that an earlier job had left */
    Vectors vectors; /* read-only */
    Mapping file;
} CachedVectors;

/* Of all of a model's weights and other files, its pooling, and the precision that it runs in. */
bool cached_vectors_model_key(const ModelFiles *model, Precision precision, uint64_t *key,
                              Error *error);

/* `model_key` is that, with the embedder's prompt hashed in. The sentences are not empty. Closing
 * is safe after a failure, and on {0}. */
bool cached_vectors_open(CachedVectors *cached, Cache *cache, const Embedder *embedder,
                         uint64_t model_key, const Rows *sentences, Error *error);
void cached_vectors_close(CachedVectors *cached);
