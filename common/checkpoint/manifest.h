/* manifest.json: the format version of a checkpoint, and the size and checksum of each file. */
#pragma once

#include "common/base/json.h"

#define MANIFEST_FILE "manifest.json"

/* Lists the files that the folder holds now. */
bool manifest_write(const char *folder, Error *error);

json_t *manifest_read(const char *folder, Error *error);

typedef struct {
    bool listed;
    int64_t size;
    uint64_t hash;
} ManifestEntry;

ManifestEntry manifest_entry(const json_t *manifest, const char *name);

/* Compares the folder's file of this name with the manifest, or for NULL, every listed file. */
bool manifest_verify(const char *folder, const char *name, Error *error);

/* Whether the folder was written in a format that this build does not know, rather than damaged. */
bool manifest_is_foreign(const char *folder);
