/* A micro-batch as a loader makes it, in host memory. This header needs no library, so objectives
 * may include it; data_format.h has the rest of each format. */
#pragma once

#include <stdint.h>

/* What a sample is. Each has a row in `data_formats`. */
typedef enum {
    FORMAT_TOKENS, /* a window of seq_len + 1 tokens of running text */
    FORMAT_PAIRS,  /* a sentence, its translation and perhaps a PairExtra */
    FORMAT_CHAT,   /* a conversation of at most seq_len tokens, some of which are targets */
    FORMATS
} DataFormatId;

enum { SIDES = 2, NO_TARGET = -1 };

/* What may follow the two sides of a pair, as a third sequence. */
typedef enum {
    EXTRA_NONE,
    EXTRA_NEGATIVE, /* a hard negative. A pair that has none repeats its target there */
    EXTRA_TEACHER,  /* one of the sides, in the ids of the teacher's tokenizer */
} PairExtra;

/* A view, which borrows its arrays. */
typedef struct {
    int64_t count;
    int sequences;          /* in each sample */
    const int32_t *lengths; /* of each sequence */
    const int32_t *tokens;  /* the sequences end to end */
    /* Laid out like `tokens`, and NULL where a format lacks them. */
    const int32_t *labels; /* the token where it is to be predicted, and otherwise NO_TARGET */
    const int32_t *masked; /* for pairs: what the encoder is shown instead */
} Samples;

/* The micro-batches that memory is planned for. */
typedef struct {
    int64_t samples;
    int64_t usual_tokens; /* up to these, training keeps every activation; beyond, it recomputes */
    int64_t most_tokens;
    int64_t teacher_vocab; /* above 0, it bounds the ids of each sample's last sequence */
} BatchSize;
