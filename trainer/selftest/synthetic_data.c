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
static int32_t sentence_length(const Workload *w, int64_t step, int64_t sentence) {
    const uint64_t key =
        random_at(random_at(STREAM_SHUFFLE, (uint64_t)step), (uint64_t)(sentence / SIDES));
    const double share =
        (unit_at(key, 0) + unit_at(key, 1)) * (unit_at(key, 2) + unit_at(key, 3)) / 4;
    const double stretch = 0.87 + 0.26 * unit_at(key, 4 + sentence % SIDES);
    const int64_t length = SHORTEST + (int64_t)(share * stretch * (double)w->seq_len);
    return (int32_t)(length < w->seq_len ? length : w->seq_len);
}

int64_t invented_tokens(const Workload *w, int64_t step) {
    if (w->shape.family == FAMILY_GPT) return w->batch * w->seq_len;
    int64_t tokens = 0;
    for (int64_t s = 0; s < SIDES * w->batch; s++) tokens += sentence_length(w, step, s);
    return tokens;
}

Purpose invented_purpose(const Workload *w) {
    Purpose purpose = {w->batch, w->seq_len};
    if (w->shape.family == FAMILY_GPT) return purpose;
    /* As in a run, the rare batch that is larger than these recomputes. */
    purpose.pairs = (PairLoad){w->batch, .most_tokens = SIDES * w->batch * w->seq_len};
    for (int64_t step = 1; step <= 500; step++) {
        const int64_t tokens = invented_tokens(w, step);
        if (tokens > purpose.pairs.usual_tokens) purpose.pairs.usual_tokens = tokens;
    }
    return purpose;
}

bool inventor_open(Inventor *inventor, const Workload *w, Error *error) {
    const size_t sequences = (size_t)(SIDES * w->batch), most = sequences * (size_t)w->seq_len;
    *inventor = (Inventor){w, calloc(sequences, sizeof(int32_t)), calloc(most, sizeof(int32_t)),
                           calloc(most, sizeof(int32_t)), calloc(most, sizeof(int32_t))};
    return (inventor->lengths && inventor->tokens && inventor->masked && inventor->labels) ||
           FAIL_MEMORY(error);
}

void inventor_close(Inventor *inventor) {
    free(inventor->lengths);
    free(inventor->tokens);
    free(inventor->masked);
    free(inventor->labels);
    *inventor = (Inventor){0};
}

/* Low ids are common, as in text, and each often follows from the last, so the loss can fall. */
static void invent_text(int32_t *tokens, int64_t count, int64_t vocab, int64_t step) {
    for (int64_t i = 0; i < count; i += 2) {
        const double u = unit_at((uint64_t)step, i);
        tokens[i] = (int32_t)(u * u * u * u * (double)vocab);
        if (i + 1 < count) tokens[i + 1] = tokens[i] / 2;
    }
}

/* Of the tokens to predict, a tenth stay and a tenth become another word, as with the loader. */
static void invent_pairs(Inventor *inventor, int64_t step) {
    const Workload *w = inventor->workload;
    const int32_t mask = (int32_t)shape_vocab(&w->shape) - 1, words = mask - FIRST_WORD;
    const uint64_t key = random_at(STREAM_MASK, (uint64_t)step);
    invent_text(inventor->tokens, invented_tokens(w, step), words, step);
    for (int64_t s = 0, at = 0; s < SIDES * w->batch; s++) {
        const int32_t length = inventor->lengths[s] = sentence_length(w, step, s);
        for (int32_t i = 0; i < length; i++, at++) {
            const bool word = i > 0 && i < length - 1;
            const int32_t id = word ? FIRST_WORD + inventor->tokens[at] : i == 0 ? START : END;
            const double fate = word ? unit_at(key, 2 * at) / MASK_SHARE : 1;
            const int32_t other = FIRST_WORD + (int32_t)(unit_at(key, 2 * at + 1) * words);
            inventor->tokens[at] = id;
            inventor->masked[at] = fate < 0.8 ? mask : fate < 0.9 ? other : id;
            inventor->labels[at] = fate < 1 ? id : NO_TARGET;
        }
    }
}

Samples invent_batch(Inventor *inventor, int64_t step) {
    const Workload *w = inventor->workload;
    if (w->shape.family == FAMILY_GPT) {
        invent_text(inventor->tokens, w->batch * (w->seq_len + 1), shape_vocab(&w->shape), step);
        return (Samples){w->batch, .tokens = inventor->tokens};
    }
    invent_pairs(inventor, step);
    return (Samples){w->batch, inventor->lengths, inventor->tokens, inventor->masked,
                     inventor->labels};
}
