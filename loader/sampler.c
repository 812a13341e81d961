#include "loader/sampler.h"

#include "common/base/random.h"

#include <string.h>

Order order_named(const char *name) {
    return strcmp(name, "random") == 0    ? ORDER_RANDOM
           : strcmp(name, "shuffle") == 0 ? ORDER_SHUFFLE
                                          : ORDER_SEQUENTIAL;
}

int64_t sampler_offset(const Sampler *s, int64_t draw) {
    if (s->order == ORDER_RANDOM) {
        uint64_t bits = random_at(random_at(s->seed, STREAM_OFFSET), (uint64_t)draw);
        return (int64_t)random_below(bits, (uint64_t)(s->tokens - s->seq_len));
    }
    uint64_t windows = (uint64_t)((s->tokens - 1) / s->seq_len);
    uint64_t epoch = (uint64_t)draw / windows, window = (uint64_t)draw % windows;
    if (s->order == ORDER_SHUFFLE)
        window =
            random_permute(random_at(random_at(s->seed, STREAM_SHUFFLE), epoch), window, windows);
    return (int64_t)window * s->seq_len;
}
