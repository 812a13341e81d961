#include "common/data/readers/duplicate_files.h"

#include "common/base/hash.h"
#include "common/data/stores/lmdb_records.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* The sort keys of a file, in order. */
enum { SIZE, SAMPLES, CONTENT, DEVICE, INODE, KEYS };

typedef struct {
    uint64_t keys[KEYS];
    size_t index;
} File;

static int by_keys(const void *first, const void *second) {
    const File *a = first, *b = second;
    for (int i = 0; i < KEYS; i++)
        if (a->keys[i] != b->keys[i]) return a->keys[i] < b->keys[i] ? -1 : 1;
    return 0;
}

static bool same_inode(const File *a, const File *b) {
    return a->keys[DEVICE] == b->keys[DEVICE] && a->keys[INODE] == b->keys[INODE];
}

/* The end of the run of files that agree with the first in the keys before this one. */
static size_t run_end(const File *files, size_t count, size_t first, size_t key) {
    size_t end = first + 1;
    while (end < count && memcmp(files[first].keys, files[end].keys, key * sizeof(uint64_t)) == 0)
        end++;
    return end;
}

/* Shards often have one size and one header, so these lie further in. */
static bool hash_samples(const char *path, uint64_t size, uint64_t *hash, Error *error) {
    char block[4096];
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    bool ok = descriptor >= 0;
    for (uint64_t third = 1; ok && third < 3; third++) {
        const ssize_t got = pread(descriptor, block, sizeof block, (off_t)(size / 3 * third));
        ok = got >= 0;
        if (ok) *hash = hash_bytes((Bytes){block, (size_t)got}, *hash);
    }
    if (!ok) error_set_errno(error, BAD_INPUT, "%s", path_short(path));
    if (descriptor >= 0) close(descriptor);
    return ok;
}

/* Finds a key of the files that the earlier keys do not tell apart. */
static bool compute_key(const Inputs *inputs, File *files, size_t count, size_t key, Error *error) {
    qsort(files, count, sizeof *files, by_keys);
    for (size_t first = 0, end; first < count; first = end) {
        end = run_end(files, count, first, key);
        if (same_inode(&files[first], &files[end - 1])) continue;
        for (File *file = &files[first]; file < &files[end]; file++) {
            const Path path = path_data_file(inputs_at(inputs, file->index)->path);
            int64_t size;
            if (!(key == SAMPLES
                      ? hash_samples(path.text, file->keys[SIZE], &file->keys[key], error)
                      : hash_file(path.text, &file->keys[key], &size, error)))
                return false;
        }
    }
    return true;
}

static void mark_firsts(File *files, size_t count, size_t *firsts) {
    qsort(files, count, sizeof *files, by_keys);
    for (size_t first = 0, end; first < count; first = end) {
        end = run_end(files, count, first, DEVICE);
        size_t lowest = SIZE_MAX;
        for (size_t i = first; i < end; i++)
            if (files[i].index < lowest) lowest = files[i].index;
        for (size_t i = first; i < end; i++) firsts[files[i].index] = lowest;
    }
}

size_t *inputs_find_repeats(const Inputs *inputs, Error *error) {
    size_t *firsts = calloc(inputs_count(inputs) + 1, sizeof *firsts), count = 0;
    File *files = calloc(inputs_count(inputs) + 1, sizeof *files);
    bool ok = (firsts && files) || FAIL_MEMORY(error);
    for (size_t i = 0; ok && i < inputs_count(inputs); i++) {
        const Input *input = inputs_at(inputs, i);
        struct stat status;
        firsts[i] = i;
        if (strcmp(input->path, "-") != 0 && stat(path_data_file(input->path).text, &status) == 0 &&
            S_ISREG(status.st_mode) && status.st_size > 0)
            files[count++] = (File){.keys = {[SIZE] = (uint64_t)status.st_size,
                                             [DEVICE] = status.st_dev,
                                             [INODE] = status.st_ino},
                                    .index = i};
    }
    ok = ok && compute_key(inputs, files, count, SAMPLES, error) &&
         compute_key(inputs, files, count, CONTENT, error);
    if (ok) mark_firsts(files, count, firsts);
    free(files);
    if (ok) return firsts;
    free(firsts);
    return NULL;
}
