/* Text, conversations or sentence pairs that were named where a store would do. These functions
 * find and open the files, and the DataFormat then hashes, tokenizes and writes them. Failures are
 * BAD_INPUT. */
#pragma once

#include "common/data/formats/data_format.h"

/* Of the rules by which text becomes tokens. A stored run keeps its own. */
enum { DATA_VERSION = 2 };

/* Whether a list names such files, rather than stores. Fails on a mixture, one that is missing,
 * or a store in a folder that is half prepared. */
bool data_is_raw(const char *list, bool *raw, Error *error);

/* As prepared_check, for a list that may hold patterns. */
bool stores_stamp(const char *list, uint64_t *stamp, Error *error);

/* It borrows the config's text. Closing is safe after a failure, and on {0}. */
bool raw_open(RawData *raw, const char *list, const Config *config, Error *error);
void raw_close(RawData *raw);

/* For pairs that are open: what their store is to hold besides two bare sentences. */
void raw_set_pairs(RawData *raw, const PairSettings *settings);

/* Gives a language model's data.format=auto the value that a list's data shows. `raw` is that data
 * once open, which then takes the format, or NULL for stores. */
bool resolve_data_format(Config *config, const char *list, RawData *raw, Error *error);

/* The tokenizer that reads these files: that one, or what it was to a run under data.version=1. */
const Tokenizer *raw_tokenizer(RawData *raw, const Tokenizer *tokenizer, Error *error);

/* Of the tokenizer and the settings, as far as they decide the ids. */
uint64_t raw_reading(const RawData *raw, const Tokenizer *tokenizer);

/* Stays the same for as long as `hash_raw` would, and reads nothing. 0 for a pipe. */
uint64_t raw_stamp(const RawData *raw, const Tokenizer *tokenizer);

/* The first file's, for messages. */
static inline const char *raw_name(const RawData *raw) {
    return corpus_name(&raw->files);
}
