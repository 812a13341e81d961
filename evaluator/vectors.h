/* Embeddings in host memory, a row each. A Vectors owns its values, unless it came from
 * vectors_part. */
#pragma once

#include "common/base/error.h"

typedef struct {
    int64_t rows, width;
    float *values;
} Vectors;

/* Replaces them by zeros. They start as {0}. */
bool vectors_resize(Vectors *vectors, int64_t rows, int64_t width, Error *error);
void vectors_free(Vectors *vectors);

/* From a .npy matrix of any float type, all finite. */
bool vectors_load(Vectors *vectors, const char *path, Error *error);

static inline float *vector_at(const Vectors *vectors, int64_t row) {
    return vectors->values + row * vectors->width;
}

/* Some of the rows, borrowed. */
static inline Vectors vectors_part(const Vectors *vectors, int64_t first, int64_t rows) {
    return (Vectors){.rows = rows, .width = vectors->width, .values = vector_at(vectors, first)};
}

double vector_dot(const float *a, const float *b, int64_t width);

/* To unit length; a row of zeros stays so. */
void vectors_normalise(const Vectors *vectors);
