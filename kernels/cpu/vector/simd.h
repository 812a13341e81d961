/* One vector type, as wide as the instruction set that this file is being compiled for.
 * Arithmetic uses the compiler's vector operators; only what they lack is written per set. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

/* A loop of a constant count, unrolled so that arrays of vectors stay in registers. */
// NOLINTNEXTLINE(bugprone-macro-parentheses): `i` is being declared
#define EACH(i, count) _Pragma("GCC unroll 16") for (int64_t i = 0; i < (count); i++)

/* ISA() gives an external function the name that it has in this instruction set's objects. */
#if defined(__AVX512F__)
#define ISA(name) name##_avx512
#define LANES 16
#elif defined(__AVX2__)
#define ISA(name) name##_avx2
#define LANES 8
#else
#define ISA(name) name##_baseline
#define LANES 4
#endif

typedef float Vec __attribute__((vector_size(4 * LANES)));
typedef int32_t VecInt __attribute__((vector_size(4 * LANES)));
typedef uint32_t VecBits __attribute__((vector_size(4 * LANES)));

INLINE Vec vec_set(float x) {
    return x - (Vec){0};
}

/* 0, 1, 2, ... */
INLINE VecInt vec_lanes(void) {
    static const int32_t lanes[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    VecInt v;
    memcpy(&v, lanes, sizeof v);
    return v;
}

INLINE Vec vec_load(const float *from) {
    Vec v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE void vec_store(float *to, Vec v) {
    memcpy(to, &v, sizeof v);
}

/* `mask` is the result of a comparison. */
INLINE Vec vec_select(VecInt mask, Vec yes, Vec no) {
    return (Vec)((mask & (VecInt)yes) | (~mask & (VecInt)no));
}

/* vec_max and vec_min return their second argument when either is NaN. */
#if LANES == 16
#include <immintrin.h>
#define vec_fma _mm512_fmadd_ps
#define vec_max _mm512_max_ps
#define vec_min _mm512_min_ps
#define vec_sqrt _mm512_sqrt_ps
INLINE Vec vec_load_few(const float *from, int count) {
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
}
INLINE void vec_store_few(float *to, Vec v, int count) {
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), v);
}
INLINE bool vec_any_above(Vec a, Vec b) {
    return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ) != 0;
}
#define ZIP_LOW 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define ZIP_HIGH 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#define PARTNERS(n)                                                                                \
    FOUR_PARTNERS(0, n), FOUR_PARTNERS(4, n), FOUR_PARTNERS(8, n), FOUR_PARTNERS(12, n)

#elif LANES == 8
#include <immintrin.h>
#define vec_fma _mm256_fmadd_ps
#define vec_max _mm256_max_ps
#define vec_min _mm256_min_ps
#define vec_sqrt _mm256_sqrt_ps
INLINE Vec vec_load_few(const float *from, int count) {
    return _mm256_maskload_ps(from, (__m256i)(vec_lanes() < count));
}
INLINE void vec_store_few(float *to, Vec v, int count) {
    _mm256_maskstore_ps(to, (__m256i)(vec_lanes() < count), v);
}
INLINE bool vec_any_above(Vec a, Vec b) {
    return _mm256_movemask_ps((Vec)(a > b)) != 0;
}
#define PARTNERS(n) FOUR_PARTNERS(0, n), FOUR_PARTNERS(4, n)

#else
#ifdef __aarch64__
#include <arm_neon.h>
#define vec_fma(a, b, c) vfmaq_f32(c, a, b)
#else
#define vec_fma(a, b, c) ((a) * (b) + (c))
#endif
INLINE Vec vec_max(Vec a, Vec b) {
    return vec_select(a > b, a, b);
}
INLINE Vec vec_min(Vec a, Vec b) {
    return vec_select(a < b, a, b);
}
INLINE Vec vec_sqrt(Vec v) {
    return (Vec){sqrtf(v[0]), sqrtf(v[1]), sqrtf(v[2]), sqrtf(v[3])};
}
INLINE Vec vec_load_few(const float *from, int count) {
    Vec v = {0};
    for (int i = 0; i < count; i++) v[i] = from[i];
    return v;
}
INLINE void vec_store_few(float *to, Vec v, int count) {
    for (int i = 0; i < count; i++) to[i] = v[i];
}
INLINE bool vec_any_above(Vec a, Vec b) {
    const VecInt above = a > b;
    return (above[0] | above[1] | above[2] | above[3]) != 0;
}
#define ZIP_LOW 0, 4, 1, 5
#define ZIP_HIGH 2, 6, 3, 7
#define PARTNERS(n) FOUR_PARTNERS(0, n)
#endif

#ifdef __clang__
#define vec_shuffle(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define vec_shuffle(a, b, ...) __builtin_shuffle(a, b, (VecInt){__VA_ARGS__})
#endif

/* For loops over a row of any length: `left` elements remain, and lanes past them read as 0. */
INLINE Vec vec_get(const float *from, int64_t left) {
    return __builtin_expect(left >= LANES, 1) ? vec_load(from) : vec_load_few(from, (int)left);
}

INLINE void vec_put(float *to, Vec v, int64_t left) {
    if (__builtin_expect(left >= LANES, 1))
        vec_store(to, v);
    else
        vec_store_few(to, v, (int)left);
}

/* Replaces the lanes past the end of a row. */
INLINE Vec vec_pad(Vec v, int64_t left, float padding) {
    return left >= LANES ? v : vec_select(vec_lanes() < (int32_t)left, v, vec_set(padding));
}

/* Swaps the lanes whose numbers differ in one bit. That is one instruction in every set. */
#define FOUR_PARTNERS(i, n) (i) ^ (n), ((i) + 1) ^ (n), ((i) + 2) ^ (n), ((i) + 3) ^ (n)
#define vec_swap(v, bit) vec_shuffle(v, v, PARTNERS((bit) % LANES))

INLINE float vec_sum(Vec v) {
    if (LANES > 8) v += vec_swap(v, 8);
    if (LANES > 4) v += vec_swap(v, 4);
    v += vec_swap(v, 2);
    return v[0] + v[1];
}

INLINE float vec_largest(Vec v) {
    if (LANES > 8) v = vec_max(v, vec_swap(v, 8));
    if (LANES > 4) v = vec_max(v, vec_swap(v, 4));
    v = vec_max(v, vec_swap(v, 2));
    return vec_max(v, vec_swap(v, 1))[0];
}

#if LANES == 8
/* AVX2 shuffles cheaply only within halves. So it transposes each 4 x 4, and then swaps two. */
INLINE void vec_transpose(Vec rows[LANES]) {
    EACH (round, 2) {
        Vec zipped[LANES];
        EACH (i, 4) {
            const int64_t first = i / 2 * 4 + i % 2;
            zipped[2 * i] = _mm256_unpacklo_ps(rows[first], rows[first + 2]);
            zipped[2 * i + 1] = _mm256_unpackhi_ps(rows[first], rows[first + 2]);
        }
        EACH (i, LANES) rows[i] = zipped[i];
    }
    EACH (i, 4) {
        const Vec upper = rows[i], lower = rows[i + 4];
        rows[i] = _mm256_permute2f128_ps(upper, lower, 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(upper, lower, 0x31);
    }
}
#else
/* Each perfect shuffle rotates an element's (row, lane) bits by one; log2(LANES) swap them. */
INLINE void vec_transpose(Vec rows[LANES]) {
#pragma GCC unroll 4
    for (int n = 1; n < LANES; n *= 2) {
        Vec zipped[LANES];
        EACH (i, LANES / 2) {
            zipped[2 * i] = vec_shuffle(rows[i], rows[i + LANES / 2], ZIP_LOW);
            zipped[2 * i + 1] = vec_shuffle(rows[i], rows[i + LANES / 2], ZIP_HIGH);
        }
        EACH (i, LANES) rows[i] = zipped[i];
    }
}
#endif
