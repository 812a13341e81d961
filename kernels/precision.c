#include "kernels/precision.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

static const char *const names[PRECISIONS] = {"auto", "fp32", "tf32", "bf16", "fp16"};

const char *precision_name(Precision precision) {
    return names[precision];
}

Precision precision_named(const char *name) {
    Precision precision = PRECISION_AUTO;
    while (precision < PRECISIONS && strcmp(names[precision], name) != 0) precision++;
    return precision;
}

typedef union {
    float value;
    uint32_t bits;
} Word;

static uint32_t shift_rounding(uint32_t bits, unsigned places) {
    return (bits + (1U << (places - 1)) - 1 + (bits >> places & 1)) >> places;
}

static uint32_t to_bf16(float x) {
    return isnan(x) ? 0x7fff : shift_rounding((Word){.value = x}.bits, 16);
}

/* 112 is the difference between the two formats' exponent biases. */
static uint32_t to_fp16(float x) {
    float size = fabsf(x);
    uint32_t sign = (Word){.value = x}.bits >> 16 & 0x8000;
    if (isnan(x)) return 0x7fff;
    if (size >= 65520) return sign | 0x7c00;
    if (size < 0x1p-14F) return sign | (uint32_t)lrintf(size * 0x1p24F);
    return sign | shift_rounding((Word){.value = size}.bits - (112U << 23), 13);
}

static float from_fp16(uint32_t bits) {
    uint32_t size = bits & 0x7fff, exponents = size >= 0x7c00 ? 224 : 112;
    float value = size < 0x400 ? (float)size * 0x1p-24F
                               : (Word){.bits = (size << 13) + (exponents << 23)}.value;
    return bits & 0x8000 ? -value : value;
}

void precision_from_float(Precision precision, void *to, const float *from, size_t count) {
    uint16_t *halves = to;
    if (precision_size(precision) == sizeof *from)
        memcpy(to, from, count * sizeof *from);
    else
        for (size_t i = 0; i < count; i++)
            halves[i] =
                (uint16_t)(precision == PRECISION_BF16 ? to_bf16(from[i]) : to_fp16(from[i]));
}

void precision_to_float(Precision precision, float *to, const void *from, size_t count) {
    const uint16_t *halves = from;
    if (precision_size(precision) == sizeof *to)
        memcpy(to, from, count * sizeof *to);
    else
        for (size_t i = 0; i < count; i++)
            to[i] = precision == PRECISION_BF16 ? (Word){.bits = (uint32_t)halves[i] << 16}.value
                                                : from_fp16(halves[i]);
}
