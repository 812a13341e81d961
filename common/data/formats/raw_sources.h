/* Raw data as the sources that it is mixed from, each of which becomes a store of its own. Data
 * that is not mixed is one source. Failures are BAD_INPUT. */
#pragma once

#include "common/data/formats/raw_data.h"

/* Starts as {0}. It borrows the files of the whole, and must be closed before that. */
typedef struct {
    RawData *each;
    size_t count;
} RawSources;

/* `list` is what `whole` was opened from, with a group for each source. */
bool raw_sources_open(RawSources *sources, RawData *whole, const char *list, Error *error);
void raw_sources_close(RawSources *sources);

/* As raw_stamp and the format's hash_raw and read_raw, for all of them. */
uint64_t raw_sources_stamp(const RawSources *sources, const Tokenizer *tokenizer);
bool raw_sources_hash(RawSources *sources, const Tokenizer *tokenizer, uint64_t *hash,
                      Error *error);
bool raw_sources_read(RawSources *sources, const DataCheck *check, DataSummary *summary,
                      Error *error);

/* Overwrites `stores` with a list of those to make in a folder, with a group for each source. */
bool raw_sources_name(const RawSources *sources, const char *folder, uint64_t hash, Buffer *stores,
                      Error *error);

/* Writes the stores of that list. */
bool raw_sources_write(RawSources *sources, const char *stores, Error *error);
