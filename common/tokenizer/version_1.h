/* How release 0.1 read a tokenizer, for the stores and runs that it made.
 *
 * It read tokenizer.json alone. It matched added tokens only under byte-level BPE, ended a document
 * only with <|endoftext|>, and left a unigram model to the SentencePiece library. */
#pragma once

#include "common/tokenizer/tokenizer.h"

/* It has no files, and only encodes. The caller destroys it. */
Tokenizer *tokenizer_as_version_1(const Tokenizer *tokenizer, Error *error);

/* Whether a store that records this fingerprint was made with this tokenizer, by any release. */
bool tokenizer_made_store(const Tokenizer *tokenizer, uint64_t fingerprint);
