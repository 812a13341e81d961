/* Reservoir sampling: a uniform, deterministic sample of a stream of sentences, bounded in number
 * and in bytes. It owns copies of them. */
#pragma once

#include "common/base/buffer.h"

typedef struct {
    char **sentences;
    size_t count, capacity, bytes, most_bytes;
    uint64_t seen;
} Reservoir;

bool reservoir_create(Reservoir *reservoir, size_t capacity, size_t most_bytes, Error *error);
void reservoir_free(Reservoir *reservoir);

bool reservoir_offer(Reservoir *reservoir, Bytes sentence, Error *error);
