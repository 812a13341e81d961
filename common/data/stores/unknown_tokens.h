/* Catches a tokenizer that lacks the data's language. Of sentence pairs, it counts the <unk> tokens
 * on each side. */
#pragma once

#include "common/data/stores/pair_store.h"

enum { UNKNOWN_REFUSED_PERCENT = 20 };

/* Starts as {0}. */
typedef struct {
    int64_t tokens[SIDES], unknown[SIDES];
    /* Of the text, where that was read. One <unk> may stand for a whole sentence. */
    int64_t bytes[SIDES], unknown_bytes[SIDES];
} UnknownTokens;

void unknown_tokens_add(UnknownTokens *coverage, int side, Bytes ids, const Specials *specials);
void unknown_tokens_join(UnknownTokens *coverage, const UnknownTokens *more);

/* Adds some of a store's pairs, spread evenly. */
bool unknown_tokens_sample(UnknownTokens *coverage, PairStore *store, Error *error);

/* Fails with BAD_INPUT if there are enough to spoil training. */
bool unknown_tokens_check(const UnknownTokens *coverage, const char *name, Error *error);

/* Prints a note if there are more than a few. */
void unknown_tokens_print_notes(const UnknownTokens *coverage, const char *name);

/* The same two for a language model's text, of which so many bytes are unknown. */
bool unknown_bytes_check(int64_t unknown, int64_t bytes, const char *name, Error *error);
void unknown_bytes_print_note(int64_t unknown, int64_t bytes, const char *name);
