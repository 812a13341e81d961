/* The search between two sets of cached vectors. Its lists are kept in the cache as it goes, so
 * that it goes on where it was, and is not repeated once it is complete. */
#pragma once

#include "evaluator/mining/cached_vectors.h"
#include "evaluator/nearest.h"

/* On a device in fp32. The caller frees `nearest`, also after a failure. */
bool cached_search(const Cache *cache, const CachedVectors sides[SIDES], Device *device, int64_t k,
                   Nearest *nearest, Error *error);
