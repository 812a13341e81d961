/* Remembers the ids of short words, since most of a text is the same few. One thread uses a cache,
 * with one tokenizer. */
#pragma once

#include "common/tokenizer/steps/step.h"

/* The cache is a Buffer, which starts as {0}. */
typedef struct {
    Buffer *cache;
    WordVisit *encode; /* the model, for words that are not there */
    const void *model;
} CachedModel;

/* Makes room at its first use. */
bool word_cache_prepare(Buffer *cache, Error *error);

/* Its context is a CachedModel. */
WordVisit word_cache_encode;
