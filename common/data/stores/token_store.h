/* Reads running text as tokens: one or more shards, as if they were joined end to end. Every id is
 * checked against the vocabulary, and faulty data is BAD_INPUT. */
#pragma once

#include "common/data/stores/token_shard.h"
#include "common/tokenizer/tokenizer.h"

typedef struct {
    int64_t seq_len;    /* there must be a whole window */
    int64_t vocabulary; /* reads refuse an id from this on */
    ShardHints hints;
} TokenNeeds;

typedef struct {
    Buffer shards;
    int64_t count, vocabulary;
    uint64_t fingerprint;
    uint64_t stamp;    /* of the sizes and times of files that the fingerprint only samples; or 0 */
    int guessed_width; /* of any shard */
} TokenStore;

/* Bytes per token for "uint16" or "uint32", and 0 for "auto". */
int token_width(const char *dtype);

/* Fails unless this many tokens make a whole window. */
bool token_store_check_length(const char *path, int64_t count, int64_t seq_len, Error *error);

/* From a list of paths and patterns. Closing is safe on {0}. */
bool token_store_open(TokenStore *store, const char *list, TokenNeeds needs, Error *error);
void token_store_close(TokenStore *store);

/* The range must lie within the store. */
bool token_store_read(TokenStore *store, int64_t offset, int64_t count, int32_t *tokens,
                      Error *error);

/* Fails on a shard that records another tokenizer than this one, unless that is NULL. */
bool token_store_check_tokenizer(const TokenStore *store, const Tokenizer *tokenizer, Error *error);

/* Reads as much of the start as takes no noticeable time, to find a bad id before training. */
bool token_store_check(TokenStore *store, Error *error);
