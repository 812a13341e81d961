/* Counter-based dropout: whether an element drops is a pure function of its row's key, the site
 * and its column. Stored runs resume through these formulas, so they never change. */
#pragma once

#include "kernels/ops.h"

#define DROPOUT_STRIDE 0x9e3779b1U
#define DROPOUT_MULTIPLIER_1 0x7feb352dU
#define DROPOUT_MULTIPLIER_2 0x846ca68bU

/* The SplitMix64 finaliser: a bijection in which every input bit reaches every output bit. */
EVERYWHERE uint64_t splitmix64(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9U;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebU;
    return x ^ (x >> 31);
}

/* The key of one row at one site. `head` is 0 outside attention. */
EVERYWHERE uint64_t dropout_key(const Dropout *dropout, int64_t row, int64_t head) {
    return splitmix64(dropout->keys[row] ^
                      splitmix64(((uint64_t)dropout->site << 32) + (uint64_t)head));
}

/* Only 32-bit arithmetic, which vector units and GPUs do at full width. */
EVERYWHERE uint32_t dropout_bits(uint64_t key, uint32_t column) {
    uint32_t x = column * DROPOUT_STRIDE + (uint32_t)key;
    x = (x ^ (x >> 16)) * DROPOUT_MULTIPLIER_1 + (uint32_t)(key >> 32);
    x = (x ^ (x >> 15)) * DROPOUT_MULTIPLIER_2;
    return x ^ (x >> 16);
}

/* An element is kept when its bits are at least this. */
EVERYWHERE uint32_t dropout_threshold(float probability) {
    return (uint32_t)((double)probability * 4294967296.0);
}

/* What dropout multiplies an element by: 0, or 1 / (1 - probability). */
EVERYWHERE float dropout_factor(const Dropout *dropout, int64_t row, int64_t head, int64_t column) {
    if (!dropout->keys || dropout->probability == 0) return 1;
    uint32_t bits = dropout_bits(dropout_key(dropout, row, head), (uint32_t)column);
    return bits >= dropout_threshold(dropout->probability) ? 1 / (1 - dropout->probability) : 0;
}
