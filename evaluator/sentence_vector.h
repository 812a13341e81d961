/* A sentence's embedding from the vectors of its tokens: the pooling, and the modules after it. */
#pragma once

#include "common/checkpoint/pooling.h"
#include "evaluator/vectors.h"

/* The first `unpooled` tokens are left out. `stages` is scratch, of two rows of the pooling's
 * `widest`. */
void sentence_vector(const Pooling *pooling, const Vectors *tokens, int64_t unpooled,
                     const Vectors *stages, float *out);
