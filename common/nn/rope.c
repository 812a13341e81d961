#include "common/nn/rope.h"

#include <math.h>

/* The pair, as a real number, that makes this many turns in the original context. */
static double pair_with(const RopeConfig *c, int64_t head_size, double turns) {
    return (double)head_size * log(c->original_context / (2 * M_PI * turns)) / (2 * log(c->theta));
}

/* How much of the scaling a pair gets, before that is clamped to between 0 and 1. */
static double scaled_share(const RopeConfig *c, int64_t head_size, int64_t pair, double frequency) {
    if (c->scaling == ROPE_LLAMA3)
        return (c->high_turns - c->original_context * frequency / (2 * M_PI)) /
               (c->high_turns - c->low_turns);
    if (c->scaling != ROPE_YARN) return c->scaling == ROPE_LINEAR;
    const double from = pair_with(c, head_size, c->high_turns),
                 to = pair_with(c, head_size, c->low_turns);
    const double first = fmax(c->whole_ramp ? floor(from) : from, 0),
                 last = fmin(c->whole_ramp ? ceil(to) : to, (double)head_size - 1);
    return ((double)pair - first) / (last == first ? 0.001 : last - first);
}

/* A position multiplies its error, so it is rounded to float32 where transformers rounds it. */
static float frequency_of(const RopeConfig *c, int64_t head_size, int64_t pair) {
    const double theta = (float)c->theta, exponent = (float)(2 * pair) / (float)head_size;
    const float plain = 1 / (float)pow(theta, exponent);
    const double share = fmin(fmax(scaled_share(c, head_size, pair, plain), 0), 1);
    return share == 0 ? plain : (float)(plain * (1 - share + share / c->factor));
}

bool rope_plan(const RopeConfig *c, int64_t head_size, int64_t positions, Arena *arena,
               const float **rotations, Error *error) {
    float *table = arena_take(arena, positions, head_size, sizeof *table);
    *rotations = table;
    if (!table) return true;

    enum { BLOCK = 32 * MAX_HEAD_SIZE };
    float frequencies[MAX_HEAD_SIZE / 2], block[BLOCK];
    const int64_t half = head_size / 2, most = BLOCK / head_size;
    const double length = c->scaling == ROPE_YARN ? c->attention_factor : 1;
    for (int64_t i = 0; i < half; i++) frequencies[i] = frequency_of(c, head_size, i);
    for (int64_t first = 0; first < positions; first += most) {
        const int64_t count = positions - first < most ? positions - first : most;
        for (int64_t r = 0; r < count; r++)
            for (int64_t i = 0; i < half; i++) {
                const double angle = (float)(first + r) * frequencies[i];
                block[r * head_size + i] = (float)(length * cos(angle));
                block[r * head_size + half + i] = (float)(length * sin(angle));
            }
        arena->device->ops->upload(arena->device, QUEUE_COMPUTE, table + first * head_size, block,
                                   (size_t)(count * head_size) * sizeof *block);
        if (!device_finish(arena->device, error)) return false;
    }
    return true;
}
