/* Which conversations a run trains on, which it holds out, and which have no target once they are
 * cut. Those with the same prompt stay on one side. Stored runs depend on every value here. */
#pragma once

#include "common/base/buffer.h"
#include "common/data/stores/holdout.h"

/* What a store's index says of a conversation. */
typedef struct {
    int32_t length;
    int32_t first_target; /* `length` where it has none */
    uint64_t prompt;      /* a hash of the ids before its last answer */
} ChatEntry;

/* Of ids with TARGET_BIT. */
ChatEntry chat_entry_of(Bytes ids);

/* Starts as {0}. */
typedef struct {
    int64_t count, seq_len;
    int64_t cut, without_target;
    int64_t longest; /* this and the sums are of the lengths as cut, of those with a target */
    double tokens, squares;
    Buffer held, skipped;
} ChatSplit;

/* `index` is ChatEntry. `amount` is as holdout_of takes it. */
bool chat_split_make(ChatSplit *split, Bytes index, int64_t seq_len, double amount, int64_t seed,
                     Error *error);
/* The same for mixed sources, each of which gives about as many as its part of `wanted`. */
bool chat_split_sources(ChatSplit *split, Bytes index, int64_t seq_len, const Holdout *wanted,
                        Error *error);
void chat_split_free(ChatSplit *split);

/* The result borrows from the split. */
Holdout chat_split_holdout(const ChatSplit *split);

/* Appends a line if any is cut or has no target. */
void chat_split_append_notes(const ChatSplit *split, const char *name, Buffer *notes);
