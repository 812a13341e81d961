/* The sentences of the held-out pairs, by their hashes, so that none is trained on as a hard
 * negative. */
#pragma once

#include "common/data/formats/samples.h"
#include "common/tokenizer/tokenizer.h"

/* Of a sentence as it is cut to `longest` ids. Stored runs depend on it. */
uint64_t sentence_hash(Bytes ids, int64_t longest, Framing framing);

/* Starts as {.longest, .framing}, or as {0} to stay empty. */
typedef struct {
    int64_t longest;
    Framing framing;
    Buffer hashes;
} HeldSentences;

void held_sentences_free(HeldSentences *held);

/* In this order: add every pair, sort, and then look up. */
void held_sentences_add(HeldSentences *held, const Bytes sides[SIDES]);
bool held_sentences_sort(HeldSentences *held, Error *error);
bool held_sentences_have(const HeldSentences *held, Bytes sentence);
