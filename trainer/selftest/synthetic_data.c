#include "trainer/selftest/synthetic_data.h"

#include "common/base/random.h"

#include <stdlib.h>

/* XLM-R's ids. Its last is the mask. */
enum { START = 0, END = 2, FIRST_WORD = 4 };
enum { SHORTEST = 4 };

static double unit_at(uint64_t key, int64_t index) {
    return random_unit(random_at(key, (uint64_t)index));
}

/* Skewed as in a corpus, with a mean near a quarter of the limit, and the sides within 30% of each
 * other. tests/bench/torch_workload.py has the same formula. */
static int32_t sentence_length(const Benchmark *b, int64_t step, int64_t sentence) {
    const uint64_t key =
        random_at(random_at(STREAM_SHUFFLE, (uint64_t)step), (uint64_t)(sentence / SIDES));
    const double share =
        (unit_at(key, 0) + unit_at(key, 1)) * (unit_at(key, 2) + unit_at(key, 3)) / 4;
    const double stretch = 0.87 + 0.26 * unit_at(key, 4 + sentence % SIDES);
    const int64_t length = SHORTEST + (int64_t)(share * stretch * (double)b->seq_len);
    return (int32_t)(length < b->seq_len ? length : b->seq_len);
}

int64_t synthetic_tokens(const Benchmark *b, int64_t step) {
    if (!takes_pairs(b)) return b->batch * b->seq_len;
    int64_t tokens = 0;
    for (int64_t s = 0; s < SIDES * b->batch; s++) tokens += sentence_length(b, step, s);
    return tokens;
}

Workload synthetic_workload(const Benchmark *b) {
    Workload workload = {.optimizer = b->optimizer ? b->optimizer : &adamw_optimizer,
                         .batch.samples = b->batch,
                         .seq_len = b->seq_len,
                         .conversations = b->conversations};
    workload.batch.most_tokens = (takes_pairs(b) ? SIDES : 1) * b->batch * b->seq_len;
    /* As in a run, the rare batch that is larger than these recomputes. */
    for (int64_t step = 1; step <= 500; step++) {
        const int64_t tokens = synthetic_tokens(b, step);
        if (tokens > workload.batch.usual_tokens) workload.batch.usual_tokens = tokens;
    }
    return workload;
}

bool synthetic_data_open(SyntheticData *data, const Benchmark *b, Error *error) {
    const size_t sequences = (size_t)(SIDES * b->batch), most = sequences * (size_t)b->seq_len;
    *data = (SyntheticData){.benchmark = b,
                            .lengths = calloc(sequences, sizeof(int32_t)),
                            .tokens = calloc(most, sizeof(int32_t)),
                            .masked = calloc(most, sizeof(int32_t)),
                            .labels = calloc(most, sizeof(int32_t))};
    return (data->lengths && data->tokens && data->masked && data->labels) || FAIL_MEMORY(error);
}

void synthetic_data_close(SyntheticData *data) {
    free(data->lengths);
    free(data->tokens);
    free(data->masked);
    free(data->labels);
    *data = (SyntheticData){0};
}

/* Low ids are common, as in text, and each often follows from the last, so the loss can fall. */
static void synthetic_text(int32_t *tokens, int64_t count, int64_t vocab, int64_t step) {
    for (int64_t i = 0; i < count; i += 2) {
        const double u = unit_at((uint64_t)step, i);
        tokens[i] = (int32_t)(u * u * u * u * (double)vocab);
        if (i + 1 < count) tokens[i + 1] = tokens[i] / 2;
    }
}

/* Of the tokens to predict, a tenth stay and a tenth become another word, as with the loader. */
static void synthetic_pairs(SyntheticData *data, int64_t step) {
    const Benchmark *b = data->benchmark;
    const int32_t mask = (int32_t)b->model.transformer.vocab - 1, words = mask - FIRST_WORD;
    const uint64_t key = random_at(STREAM_MASK, (uint64_t)step);
    synthetic_text(data->tokens, synthetic_tokens(b, step), words, step);
    for (int64_t s = 0, at = 0; s < SIDES * b->batch; s++) {
        const int32_t length = data->lengths[s] = sentence_length(b, step, s);
        for (int32_t i = 0; i < length; i++, at++) {
            const bool word = i > 0 && i < length - 1;
            const int32_t id = word ? FIRST_WORD + data->tokens[at] : i == 0 ? START : END;
            const double chance = word ? unit_at(key, 2 * at) / MASK_SHARE : 1;
            const int32_t other = FIRST_WORD + (int32_t)(unit_at(key, 2 * at + 1) * words);
            data->tokens[at] = id;
            data->masked[at] = chance < 0.8 ? mask : chance < 0.9 ? other : id;
            data->labels[at] = chance < 1 ? id : NO_TARGET;
        }
    }
}

Samples synthetic_batch(SyntheticData *data, int64_t step) {
    const Benchmark *b = data->benchmark;
    if (!takes_pairs(b)) {
        synthetic_text(data->tokens, b->batch * (b->seq_len + 1), b->model.transformer.vocab, step);
        for (int64_t i = 0; i < b->batch; i++) data->lengths[i] = (int32_t)b->seq_len + 1;
    } else {
        synthetic_pairs(data, step);
    }
    return (Samples){.count = b->batch,
                     .sequences = takes_pairs(b) ? SIDES : 1,
                     .lengths = data->lengths,
                     .tokens = data->tokens,
                     .masked = data->masked,
                     .labels = b->conversations ? data->tokens : data->labels};
}
