/* Element-wise functions of vectors, accurate to a few float32 roundings. NaN stays NaN. */
#pragma once

#include "kernels/cpu/vector/simd.h"
#include "kernels/dropout.h"

/* e^x = 2^n e^r with |r| <= ln(2) / 2. Exactly 0 below -88, and capped at e^88. */
INLINE Vec vec_exp(Vec x) {
    const float rounder = 12582912.0F + 127; /* leaves n plus the exponent bias in the low bits */
    x = vec_min(vec_set(88), vec_max(vec_set(-88), x));
    Vec shifted = vec_fma(x, vec_set((float)M_LOG2E), vec_set(rounder));
    Vec n = shifted - rounder;
    /* ln(2) in two parts, so that the first multiplication is exact. */
    Vec r = vec_fma(n, vec_set(-0.693359375F), x);
    r = vec_fma(n, vec_set((float)(0.693359375 - M_LN2)), r);
    Vec series = vec_fma(r, vec_set(1.0F / 720), vec_set(1.0F / 120));
    series = vec_fma(series, r, vec_set(1.0F / 24));
    series = vec_fma(series, r, vec_set(1.0F / 6));
    series = vec_fma(series, r, vec_set(0.5F));
    series = vec_fma(series, r, vec_set(1));
    series = vec_fma(series, r, vec_set(1));
    return series * (Vec)((VecBits)shifted << 23);
}

INLINE Vec vec_logistic(Vec x) {
    return 1 / (1 + vec_exp(-x));
}

/* GELU is x times a gate. Both variants also give the gate's derivative, for the backward pass. */
typedef struct {
    Vec value, slope;
} Gate;

/* (1 + tanh(u)) / 2 is the logistic function of 2u. */
INLINE Gate gate_tanh(Vec x) {
    const float a = 1.5957691216F, b = a * 0.044715F; /* a = 2 sqrt(2 / pi) */
    Vec square = x * x;
    Vec value = vec_logistic(x * vec_fma(square, vec_set(b), vec_set(a)));
    return (Gate){.value = value,
                  .slope = value * (1 - value) * vec_fma(square, vec_set(3 * b), vec_set(a))};
}

/* The normal distribution, by Abramowitz and Stegun's formula 26.2.17: error under 7.5e-8. */
INLINE Gate gate_exact(Vec x) {
    Vec density = vec_exp(x * x * -0.5F) * 0.3989422804F;
    Vec t = 1 / vec_fma(vec_max(x, -x), vec_set(0.2316419F), vec_set(1));
    Vec series = vec_fma(t, vec_set(1.330274429F), vec_set(-1.821255978F));
    series = vec_fma(series, t, vec_set(1.781477937F));
    series = vec_fma(series, t, vec_set(-0.356563782F));
    series = vec_fma(series, t, vec_set(0.319381530F));
    Vec tail = density * series * t;
    return (Gate){.value = vec_select(x < 0, tail, 1 - tail), .slope = density};
}

/* dropout_factor() for a key and a column in each lane. */
typedef struct {
    VecBits low, high;
    uint32_t threshold;
    float scale;
} DropoutMask;

INLINE DropoutMask dropout_of(const Dropout *dropout, uint64_t key) {
    return (DropoutMask){.low = (VecBits){0} + (uint32_t)key,
                         .high = (VecBits){0} + (uint32_t)(key >> 32),
                         .threshold = dropout_threshold(dropout->probability),
                         .scale = 1 / (1 - dropout->probability)};
}

INLINE Vec dropout_factors(const DropoutMask *mask, VecInt columns) {
    VecBits x = (VecBits)columns * DROPOUT_STRIDE + mask->low;
    x = (x ^ (x >> 16)) * DROPOUT_MULTIPLIER_1 + mask->high;
    x = (x ^ (x >> 15)) * DROPOUT_MULTIPLIER_2;
    return vec_select((x ^ (x >> 16)) >= mask->threshold, vec_set(mask->scale), vec_set(0));
}

INLINE DropoutMask row_dropout(const Dropout *dropout, int64_t row) {
    return dropout->probability > 0 ? dropout_of(dropout, dropout_key(dropout, row, 0))
                                    : (DropoutMask){0};
}

INLINE Vec drop(const DropoutMask *mask, Vec x, int64_t column) {
    return mask->scale > 0 ? x * dropout_factors(mask, vec_lanes() + (int32_t)column) : x;
}
