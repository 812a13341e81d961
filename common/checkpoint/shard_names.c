#include "common/checkpoint/shard_names.h"

#include "common/base/buffer.h"

#include <limits.h>
#include <stdlib.h>

Label shard_name(const char *stem, int index, int count) {
    return label_format("%s-%05d-of-%05d.safetensors", stem, index + 1, count);
}

int shard_count(const char *stem, const char *name) {
    if (!bytes_start_with(bytes_of(name), stem) || name[strlen(stem)] != '-') return 0;
    char *rest;
    const long number = strtol(name + strlen(stem) + 1, &rest, 10);
    const long count = bytes_start_with(bytes_of(rest), "-of-") ? strtol(rest + 4, NULL, 10) : 0;
    const bool fits = number >= 1 && number <= count && count >= 2 && count <= INT_MAX;
    return fits && strcmp(shard_name(stem, (int)number - 1, (int)count).text, name) == 0
               ? (int)count
               : 0;
}

int optimizer_file_ranks(const char *name) {
    return strcmp(name, OPTIMIZER_FILE) == 0 ? 1 : shard_count(OPTIMIZER_STEM, name);
}
