/* Which files in a folder `prepare` wrote ("ours"), and so may replace. PREPARED_FILE records their
 * names and fingerprints. */
#pragma once

#include "common/base/json.h"
#include "common/tokenizer/tokenizer.h"

/* Every file that `prepare` may write, besides its record: the tokenizer's, then the stores. */
enum { VAL_BIN = TOKENIZER_FILES, TRAIN_BIN, VAL_LMDB, TRAIN_LMDB, OUTPUTS };
extern const char *const output_names[OUTPUTS];

typedef struct {
    bool exists, ours;
    bool changed; /* we wrote it, and someone else has since */
    uint64_t fingerprint;
} Output;

/* Finds whether one file exists, and its fingerprint; `ours` stays false. */
bool output_examine(Output *output, const char *folder, int index, Error *error);

/* Finds all that and `ours`, from the folder's record, or with none from the files themselves. */
bool outputs_examine(Output outputs[OUTPUTS], const char *folder, Error *error);

/* Writes the record of the files that are ours in any of `count` states of a folder. */
bool outputs_record(const Output *const states[], int count, const char *path, Error *error);
