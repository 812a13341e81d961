/* Stores of conversations. A record is the int32 ids of one, with TARGET_BIT on its targets. After
 * them come the records of an index, so that a split reads no conversation. Each is validated as it
 * is read, and a damaged one is BAD_INPUT. Closing is safe after a failure, and on {0}. */
#pragma once

#include "common/chat/encode.h"
#include "common/data/stores/chat_split.h"
#include "common/data/stores/lmdb_records.h"

#define CHAT_KIND "conversations"

/* What made a store's ids. */
typedef struct {
    uint64_t tokenizer, template;
    int64_t vocabulary;
} ChatOrigin;

ChatOrigin chat_origin_of(const Tokenizer *tokenizer);

/* Conversations so far. Starts as {0}. */
typedef struct {
    Buffer entries;   /* ChatEntry */
    uint64_t content; /* a hash of the records in order */
} ChatIndex;

void chat_index_add(ChatIndex *index, Bytes ids);

/* As when the stores of the two are opened as one. */
void chat_index_join(ChatIndex *index, const ChatIndex *next);

static inline int64_t chat_index_count(const ChatIndex *index) {
    return (int64_t)(index->entries.size / sizeof(ChatEntry));
}

static inline const ChatEntry *chat_index_at(const ChatIndex *index, int64_t at) {
    return (const ChatEntry *)(const void *)index->entries.data + at;
}

/* Once the writer has the conversations of that index. */
bool chat_store_commit(LmdbWriter *writer, const ChatIndex *index, ChatOrigin origin, Error *error);

bool path_is_chat_store(const char *path);

/* One or more stores, as if they were one. */
typedef struct {
    Buffer parts;
    ChatIndex index;
    ChatOrigin origin;
    Buffer record;
    int64_t model_vocab; /* reads refuse an id from this on */
} ChatStore;

/* From a list of paths and patterns. */
bool chat_store_open(ChatStore *store, const char *list, int64_t model_vocab, Error *error);
void chat_store_close(ChatStore *store);

/* The ids last until the next read. */
bool chat_store_read(ChatStore *store, int64_t index, Bytes *ids, Error *error);

/* Fails unless this tokenizer and its template made the ids. */
bool chat_store_check_tokenizer(const ChatStore *store, const Tokenizer *tokenizer,
                                const char *owner, Error *error);
