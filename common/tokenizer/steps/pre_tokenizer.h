/* A tokenizer's pre-tokenizers, which cut normalized text into the words that its model takes. Each
 * step hands its pieces to the next as it finds them, so no list of words is ever held. */
#pragma once

#include "common/tokenizer/steps/step.h"

/* What becomes of a pattern's matches. */
typedef enum { REMOVED, ISOLATED, MERGED_WITH_PREVIOUS, MERGED_WITH_NEXT, CONTIGUOUS } Behavior;

typedef struct {
    enum { SPLIT, MARK_SPACES, SPELL_BYTES } kind;

    Regex pattern;
    Behavior behavior;
    bool invert;
    bool of_byte_level; /* the pattern is the one that ByteLevel has built in */

    StepText mark; /* replaces each space, and may go before a piece */
    enum { PREPEND_NEVER, PREPEND_FIRST, PREPEND_ALWAYS } prepend;
} PreTokenizer;

/* Starts as {0}. */
typedef struct {
    PreTokenizer steps[MAX_STEPS];
    int count;
} PreTokenizers;

bool pre_tokenizers_read(PreTokenizers *all, const json_t *root, Error *error);
void pre_tokenizers_free(PreTokenizers *all);

/* Drops a last step that only spells bytes, for a model that takes the bytes themselves. False if
 * there is none. */
bool pre_tokenizers_drop_spelling(PreTokenizers *all);

/* Calls the encoding's `visit` on each word. */
bool pre_tokenizers_apply(const PreTokenizers *all, Encoding *encoding, Bytes text, Place place);

/* A Metaspace step's scheme, which older files give as add_prefix_space. */
const char *metaspace_scheme(const json_t *step);
