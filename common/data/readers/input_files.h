/* The files that a user names as input, in the order in which they are read. Inputs owns copies of
 * the paths, and of any pipes. A path that is missing or too long is BAD_INPUT. */
#pragma once

#include "common/base/files.h"

typedef struct {
    char *path;
    int copy; /* a pipe's content: kept to be read again, or as pipe_peek.h passes it on; or -1 */
    int64_t size; /* -1 for a pipe */
} Input;

/* Starts as {0}. */
typedef struct {
    Buffer items;
    int64_t size; /* of them all, or -1 */
    /* Whether to pass over a file or a folder within a folder, such as our own output; or NULL. */
    bool (*skips)(void *context, const char *path);
    void *context;
    /* A folder may be a data set. Beside records or tables, the files that describe one are passed
     * over, and it must not have several splits in Parquet. */
    bool of_data_sets;
} Inputs;

static inline size_t inputs_count(const Inputs *inputs) {
    return inputs->items.size / sizeof(Input);
}

static inline Input *inputs_at(const Inputs *inputs, size_t index) {
    return (Input *)(void *)inputs->items.data + index;
}

/* "-" is standard input. A folder stands for the files under it that are not hidden, by name. */
bool inputs_add(Inputs *inputs, const char *path, Error *error);

/* As one input, even if it is a folder. */
bool inputs_add_store(Inputs *inputs, const char *path, Error *error);

/* Each of a list of paths and patterns. */
bool inputs_add_list(Inputs *inputs, const char *list, Error *error);
void inputs_free(Inputs *inputs);

/* A view of some of them, which is only to be read, and not freed. */
Inputs inputs_slice(const Inputs *inputs, size_t first, size_t count);

/* Drops each input whose entry in `firsts` is not its own index, with a note. `reason` begins
 * with "which". */
void inputs_drop_repeats(Inputs *inputs, const size_t *firsts, const char *reason, Buffer *notes);

/* Copies each pipe to an unnamed file, so that it can be read more than once. */
bool inputs_hold(Inputs *inputs, Error *error);

/* Of all their bytes. */
bool inputs_hash(const Inputs *inputs, uint64_t *hash, Error *error);

/* Appends the paths that a list stands for: a pattern's matches by name, where it is not itself a
 * file's name, and the shards in a folder of them. Its groups run together. Fails on one that
 * matches nothing. */
bool paths_expand(const char *list, Buffer *paths, Error *error);

/* Whether a path names tokens or another store, rather than text. */
bool path_is_tokens(const char *path);

/* Without an ending such as .gz. */
Path without_compression(const char *name);

/* Whether that has one of a list of endings, in any letter case. The list ends with NULL. */
bool name_has_ending(const char *name, const char *const *endings);
