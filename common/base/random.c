#include "common/base/random.h"

/* SplitMix64's finaliser. Stored runs resume through it, so it never changes. */
static uint64_t mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9U;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebU;
    return x ^ (x >> 31);
}

/* SplitMix64, from a state that is itself the mixed key. */
uint64_t random_at(uint64_t key, uint64_t index) {
    return mix(mix(key) + (index + 1) * 0x9e3779b97f4a7c15U);
}

double random_unit(uint64_t bits) {
    return (double)(bits >> 11) * 0x1p-53;
}

uint64_t random_below(uint64_t bits, uint64_t limit) {
    __extension__ typedef unsigned __int128 Wide;
    return (uint64_t)((Wide)bits * limit >> 64);
}

/* A Feistel network permutes the next even power of two; walking its cycle until it lands below
 * `count` takes under four rounds on average. */
uint64_t random_permute(uint64_t key, uint64_t index, uint64_t count) {
    unsigned half = 1;
    while (half < 32 && count > (uint64_t)1 << 2 * half) half++;
    const uint64_t mask = ((uint64_t)1 << half) - 1;
    do {
        uint64_t left = index >> half, right = index & mask;
        for (uint64_t round = 0; round < 8; round++) {
            uint64_t mixed = (left + random_at(key, round << 32 | right)) & mask;
            left = right;
            right = mixed;
        }
        index = left << half | right;
    } while (index >= count);
    return index;
}
