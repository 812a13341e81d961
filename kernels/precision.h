/* The compute type: that of activations, and of the weights as matmuls read them. Master
 * weights, gradients, optimizer state and every sum are float32 whatever it is. */
#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* TF32 is stored as float32, and rounded to 10 bits only inside matmuls. */
typedef enum {
    PRECISION_AUTO,
    PRECISION_FP32,
    PRECISION_TF32,
    PRECISION_BF16,
    PRECISION_FP16,
    PRECISIONS
} Precision;

static inline size_t precision_size(Precision precision) {
    return precision == PRECISION_BF16 || precision == PRECISION_FP16 ? 2 : 4;
}

const char *precision_name(Precision precision);

/* PRECISIONS for an unknown name. */
Precision precision_named(const char *name);

/* Conversions in host memory, rounding to the nearest, and to even on a tie. */
void precision_from_float(Precision precision, void *to, const float *from, size_t count);
void precision_to_float(Precision precision, float *to, const void *from, size_t count);

#ifdef __cplusplus
}
#endif
