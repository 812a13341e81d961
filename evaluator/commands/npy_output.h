/* Where a user has asked for a .npy. A file appears whole or not at all, and replaces only another
 * .npy or an empty file. A link is followed. A pipe or a device gets only the whole result. */
#pragma once

#include "common/base/files.h"

typedef struct {
    Path path;
    bool through; /* it is written to as it is, rather than replaced */
    NewFile file; /* that replaces it */
    FILE *stream; /* that file's, or else a temporary one's */
    FILE *sink;   /* what is written through */
} NpyOutput;

/* Checks the place, and writes nothing. `input` is a path, or - for standard input. Closing is safe
 * after a failure, and on {0}. */
bool npy_output_choose(NpyOutput *output, const char *name, const char *input, Error *error);

/* Whether it would be this file, which need not exist. */
bool npy_output_is(const NpyOutput *output, const char *path);

bool npy_output_open(NpyOutput *output, Error *error);
bool npy_output_write(NpyOutput *output, Bytes content, Error *error);
/* For the header, whose shape is known last. */
bool npy_output_rewind(NpyOutput *output, Error *error);
bool npy_output_commit(NpyOutput *output, Error *error);
void npy_output_close(NpyOutput *output);
