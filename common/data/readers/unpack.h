/* Streams the files within an input: the input itself, or the members of a tar archive in their
 * order. Each may be compressed with gzip, zstd, xz or bzip2, or be an archive again. Hidden
 * members are passed over. Damaged data is BAD_INPUT. An Unpacker must not be moved. */
#pragma once

#include "common/data/readers/input_files.h"

enum { MOST_NESTED_ARCHIVES = 3 };

/* One of libarchive's readers, which reads from the layer before it. */
typedef struct {
    struct Unpacker *owner;
    struct archive *archive;
    char *block;
    size_t name_size; /* of the owner's name, when the layer was opened */
} UnpackLayer;

typedef struct Unpacker {
    Path name; /* of the current file, such as books.tar/1.txt */
    int descriptor;
    struct gzFile_s *file;
    /* For each level of nesting, one that decompresses and one that reads tar or passes data on. */
    UnpackLayer layers[2 * (MOST_NESTED_ARCHIVES + 1)];
    int count;
    bool started, failed;
    Error failure;
} Unpacker;

/* Closing is safe after a failure, and on {0}. */
bool unpacker_open(Unpacker *unpacker, const Input *input, Error *error);
void unpacker_close(Unpacker *unpacker);

/* Moves to the next file, or at first to the first. */
bool unpacker_next(Unpacker *unpacker, bool *found, Error *error);

/* Reads `*size` bytes of it, or at its end lowers that. */
bool unpacker_read(Unpacker *unpacker, char *data, size_t *size, Error *error);

/* Whether the current file is a member of an archive. */
static inline bool unpacker_in_archive(const Unpacker *unpacker) {
    return unpacker->count > 2;
}

/* Whether `descriptor` is a regular file that holds just the current file's bytes. */
bool unpacker_is_plain(const Unpacker *unpacker);

/* The bytes of the input that have been read, for progress. */
int64_t unpacker_position(const Unpacker *unpacker);
