/* Parses and writes the header of NumPy's .npy files. One that we cannot read is BAD_INPUT. */
#pragma once

#include "common/base/buffer.h"

typedef struct {
    char kind; /* 'u', 'i' or 'f' */
    int width; /* bytes */
    int dimensions;
    int64_t rows, columns; /* `rows` is 1 for a vector */
    bool by_columns;
    size_t offset; /* of the values */
} Npy;

bool starts_as_npy(Bytes file);

/* Takes little-endian numbers in one or two dimensions, and checks the file's size against them. */
bool npy_parse(Bytes file, const char *name, Npy *npy, Error *error);

/* Its size is the same for any shape, so it can be written again in place. */
typedef struct {
    char bytes[128];
} NpyHeader;

/* Of a matrix. `type` is such as "<f4". */
NpyHeader npy_header(const char *type, int64_t rows, int64_t columns);
