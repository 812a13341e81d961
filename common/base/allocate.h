/* Allocation that reports its failure as everything else does. */
#pragma once

#include "common/base/error.h"

#include <stdlib.h>

/* calloc. The caller frees the result. NULL, with the error set, when there is no memory. */
static inline void *allocate(size_t count, size_t size, Error *error) {
    void *memory = calloc(count, size);
    if (!memory) error_set(error, FAILURE, "out of memory");
    return memory;
}
