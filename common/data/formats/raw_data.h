/* Text or sentence pairs that were named where a store would do, on their way to becoming one. */
#pragma once

#include "common/config/config.h"
#include "common/data/stores/pair_corpus.h"
#include "common/data/stores/text_corpus.h"

/* Whether a list names such files, rather than stores. Fails on a mixture, one that is missing,
 * or a store in a folder that is half prepared. */
bool data_is_raw(const char *list, bool *raw, Error *error);

/* As prepared_check, for a list that may hold patterns. */
bool stores_stamp(const char *list, uint64_t *stamp, Error *error);

/* It points into itself, so it must not be moved. */
typedef struct {
    bool of_pairs;
    Inputs inputs;
    Documents documents;
    Corpus text;
    PairFiles files;
    PairCorpus pairs;

} RawData;

/* Closing is safe after a failure, and on {0}. */
bool raw_open(RawData *raw, const char *list, const Config *config, Error *error);
void raw_close(RawData *raw);

/* Changes whenever the store would. */
bool raw_hash(const RawData *raw, const Tokenizer *tokenizer, uint64_t *hash, Error *error);

/* Stays the same for as long as that hash would, and reads nothing. 0 for a pipe. */
uint64_t raw_stamp(const RawData *raw, const Tokenizer *tokenizer);

/* Tokenizes and checks it all, and writes nothing yet. `near` is where the store will go. */
bool raw_read(RawData *raw, const Tokenizer *tokenizer, const Config *config, const char *near,
              Error *error);

static inline bool raw_was_read(const RawData *raw) {
    return raw->text.spool.file || raw->pairs.spool.file;
}

/* What the store's name must end in. */
static inline const char *raw_extension(const RawData *raw) {
    return raw->of_pairs ? ".lmdb" : ".npy";
}

bool raw_write(RawData *raw, const char *path, Error *error);

/* Tells the user of anything that was left out, or may not be meant. */
void raw_remark(const RawData *raw);

/* The first file's, for messages. */
static inline const char *raw_name(const RawData *raw) {
    return path_short(inputs_at(&raw->inputs, 0)->path);
}
