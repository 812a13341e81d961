/* A tokenizer's decoders, which turn tokens back into text. They work on one token at a time, so
 * that text can be shown while it is generated. */
#pragma once

#include "common/tokenizer/steps/step.h"

typedef struct Decoder {
    void (*apply)(const struct Decoder *step, Bytes token, bool first, Buffer *out);
    /* What `apply` needs of these. */
    StepText from, to;
    int64_t count;
    bool first_only, cleans;
} Decoder;

/* Starts as {.of_bytes}. */
typedef struct {
    bool of_bytes; /* the model's tokens are bytes already */
    Decoder steps[MAX_STEPS];
    int count;
    bool fused; /* the steps from here on see the whole text as one token */
} Decoders;

bool decoders_read(Decoders *all, const json_t *root, Error *error);

/* Appends the token's bytes. */
void decoders_apply(const Decoders *all, Bytes token, bool first, Buffer *out);

/* The byte that a token such as <0x0A> stands for, or -1. */
int fallback_byte(Bytes token);
