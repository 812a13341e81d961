/* The hash of `checksum`, shared by every back end. It is a sum of one term for each 8 bytes, so it
 * does not depend on the order in which they are taken. It detects accidents, not forgery. */
#pragma once

#include "kernels/dropout.h"

/* A bijection of the word, so a change within one word always changes the sum. */
EVERYWHERE uint64_t checksum_term(uint64_t word, int64_t index) {
    return splitmix64(word + (uint64_t)(index + 1) * 0x9e3779b97f4a7c15U);
}

EVERYWHERE int64_t checksum_words(const Checksum *op) {
    return (int64_t)(op->bytes / sizeof(uint64_t));
}

/* Updates *op->total, given the sum of the whole words' terms. */
EVERYWHERE void checksum_finish(const Checksum *op, uint64_t sum) {
    const int64_t words = checksum_words(op);
    if (op->bytes % sizeof(uint64_t) != 0)
        sum += checksum_term(((const uint32_t *)op->memory)[2 * words], words);
    *op->total = splitmix64(checksum_term(*op->total, (int64_t)op->bytes) + sum);
}
