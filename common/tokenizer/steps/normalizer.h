/* A tokenizer's normalizers, which rewrite text before it is cut into words. */
#pragma once

#include "common/tokenizer/steps/step.h"

typedef struct Normalizer {
    bool (*apply)(const struct Normalizer *step, Encoding *encoding, Bytes text, Place place,
                  Buffer *out);
    /* What `apply` needs of these. */
    void (*map)(int32_t code, Buffer *out);
    int form; /* utf8proc's options */
    bool left, right;
    Regex pattern;
    StepText text;
    Buffer charsmap;
} Normalizer;

/* Starts as {0}. */
typedef struct {
    Normalizer steps[MAX_STEPS];
    int count;
} Normalizers;

bool normalizers_read(Normalizers *all, const json_t *root, Error *error);
void normalizers_free(Normalizers *all);

bool normalizers_lower_case(const Normalizers *all);

/* Replaces `text` by a view that lasts until the encoding normalizes again. */
bool normalizers_apply(const Normalizers *all, Encoding *encoding, Bytes *text, Place place);
