/* Finds the ids in a flat file of tokens. Its header counts for more than its name, and one that is
 * not of tokens is BAD_INPUT. docs/formats.md lists the formats. */
#pragma once

#include "common/base/buffer.h"

typedef struct {
    int width;      /* the bytes of an id in a file with no header, or 0 to tell by its content */
    bool version_1; /* under data.version=1, a .bin has llm.c's header or none */
} ShardHints;

typedef struct {
    int64_t header, count;
    int width;
    bool is_signed;
    int guessed_width; /* of a bare file whose content showed it to be over 2; else 0 */
} ShardLayout;

bool shard_layout_read(ShardLayout *layout, Bytes file, const char *path, ShardHints hints,
                       Error *error);

typedef struct {
    uint32_t words[256];
} ShardHeader;

/* llm.c's, for ids of 32 bits. */
ShardHeader shard_header_32(int64_t count);
