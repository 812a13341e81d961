/* The folder that `prepare` writes to. Its files are made in a staging folder under a lock, and
 * then replace the earlier ones together. A file that `prepare` did not write is never replaced:
 * that is BAD_INPUT. The path and the tokenizer are borrowed until the close. */
#pragma once

#include "loader/prepared_files.h"

typedef struct {
    const char *path;
    int lock; /* or -1 */
    Output outputs[OUTPUTS];

    const Tokenizer *tokenizer;
    int val, train;       /* the stores, among the outputs */
    bool keeps_tokenizer; /* the same one is there, and its files stay as they are */
} OutFolder;

/* Locks the folder if it exists. */
bool out_folder_open(OutFolder *out, const char *path, Error *error);

/* Removes what is still staged, and the lock. */
bool out_folder_close(OutFolder *out, Error *error);

/* Whether a path is a file that an earlier `prepare` wrote there, or the store that holds it. */
bool out_folder_owns(const OutFolder *out, const char *path);

/* Fails if stores of this format and their tokenizer would harm anything that is there. */
bool out_folder_check(OutFolder *out, const char *format, const Tokenizer *tokenizer, Error *error);

/* After the check, in this order: begin, write the stores to their staged paths, and commit. */
bool out_folder_begin(OutFolder *out, Error *error);
Path out_folder_staged(const OutFolder *out, int store);

/* After a failure the folder is as it was, or else marked so that readers refuse it. */
bool out_folder_commit(OutFolder *out, Error *error);
