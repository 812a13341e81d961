/* manifest.json: the format version of a checkpoint, and the size and checksum of each file. It is
 * written last, so a folder that matches it is whole. Functions that take no Error treat a missing
 * or damaged manifest as listing nothing. */
#pragma once

#include "common/base/json.h"
#include "common/checkpoint/shard_names.h"

#define MANIFEST_FILE "manifest.json"

enum { FILE_NAME_SIZE = 64 };

/* What the writer of a file knows of it. It has no pointer, so ranks can exchange it. */
typedef struct {
    char name[FILE_NAME_SIZE]; /* within the folder; empty where there is no file */
    int64_t size;
    uint64_t hash;
    uint64_t weights; /* the sum of a hash of each tensor that manifest_weights stands for */
} WrittenFile;

/* Lists the files that the folder holds now, and the step of its weights. Those in `written` are
 * not read, but it fails with BAD_INPUT unless each is there, at its size. */
bool manifest_write(const char *folder, int64_t step, const WrittenFile *written, size_t count,
                    Error *error);

/* Writes a manifest of those `files` of another that are left in it, under the oldest version that
 * can hold them. */
bool manifest_rewrite(json_t *manifest, const char *folder, Error *error);

json_t *manifest_read(const char *folder, Error *error);

/* Fails if this build does not know its version. `name` is for the message. */
bool manifest_check_version(const json_t *manifest, const char *name, Error *error);

typedef struct {
    bool listed;
    int64_t size;
    uint64_t hash;
} ManifestEntry;

ManifestEntry manifest_entry(const json_t *manifest, const char *name);

/* How many shards of a model it lists. shard_name gives their names. */
int manifest_shards(const json_t *manifest);

/* A hash of the weights that were trained: the model's, or its adapter's. 0 if it lists neither. */
uint64_t manifest_weights(const json_t *manifest);

/* Compares the folder's file of this name with the manifest, or for NULL, every listed file. */
bool manifest_verify(const char *folder, const char *name, Error *error);

/* Whether a failure of that was about the content. Permissions or a failing mount say nothing of
 * it. */
bool manifest_found_damage(const Error *error);

/* Whether the folder holds no visible file that its manifest does not list, and no edited setting.
 * Any other is the user's by now. */
bool manifest_covers(const char *folder);

/* The step that a folder's manifest names, or -1. */
int64_t manifest_step(const char *folder);

/* Whether both folders' manifests list the same weights, in whatever files. */
bool manifest_same_weights(const char *a, const char *b);

/* Whether the folder was written in a format that this build does not know, rather than damaged. */
bool manifest_is_foreign(const char *folder);
