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
    /* ln(2) in two parts, so that the first product is exact. */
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

/* GELU is x times a gate. Both variants also give the gate's derivative, for the backward pass. */
typedef struct {
    Vec value, slope;
} Gate;

/* (1 + tanh(u)) / 2 is the logistic function of 2u. */
INLINE Gate gate_tanh(Vec x) {
    const float a = 1.5957691216F, b = a * 0.044715F; /* a = 2 sqrt(2 / pi) */
    Vec square = x * x;
    Vec value = 1 / (1 + vec_exp(x * vec_fma(square, vec_set(-b), vec_set(-a))));
    return (Gate){value, value * (1 - value) * vec_fma(square, vec_set(3 * b), vec_set(a))};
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
    return (Gate){vec_select(x < 0, tail, 1 - tail), density};
}

/* noise_factor() for a key and a column in each lane. */
typedef struct {
    VecBits low, high;
    uint32_t threshold;
    float scale;
} Noise;

INLINE Noise noise_of(const Dropout *dropout, uint64_t key) {
    return (Noise){(VecBits){0} + (uint32_t)key, (VecBits){0} + (uint32_t)(key >> 32),
                   noise_threshold(dropout->probability), 1 / (1 - dropout->probability)};
}

INLINE Vec noise_factors(const Noise *noise, VecInt columns) {
    VecBits x = (VecBits)columns * NOISE_STRIDE + noise->low;
    x = (x ^ (x >> 16)) * NOISE_MULTIPLIER_1 + noise->high;
    x = (x ^ (x >> 15)) * NOISE_MULTIPLIER_2;
    return vec_select((x ^ (x >> 16)) >= noise->threshold, vec_set(noise->scale), vec_set(0));
}

INLINE Noise row_noise(const Dropout *dropout, int64_t row) {
    return dropout->probability > 0 ? noise_of(dropout, noise_key(dropout, row, 0)) : (Noise){0};
}

INLINE Vec drop(const Noise *noise, Vec x, int64_t column) {
    return noise->scale > 0 ? x * noise_factors(noise, vec_lanes() + (int32_t)column) : x;
}
