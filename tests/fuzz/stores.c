/* Token files, matrices, and what we keep in LMDB. Its pages are that library's to check. */
#include "common/data/stores/chat_store.h"
#include "common/data/stores/pair_store.h"
#include "common/data/stores/token_store.h"
#include "evaluator/vectors.h"
#include "tests/fuzz/fuzz.h"

enum { VOCABULARY = 1000 };

static void read_tokens(const char *path) {
    TokenStore store;
    Error error = {0};
    int32_t last = -1;
    if (checked(token_store_open(&store, path, (TokenNeeds){.seq_len = 1, .vocabulary = VOCABULARY},
                                 &error) &&
                    token_store_check(&store, &error) &&
                    token_store_read(&store, store.count - 1, 1, &last, &error),
                &error))
        assert(last >= 0 && last < VOCABULARY);
    token_store_close(&store);
}

void fuzz_tokens(Bytes input) {
    read_tokens(write_file("in.bin", input));
    read_tokens(write_file("in.npy", input));
    Vectors vectors = {0};
    Error error = {0};
    if (checked(vectors_load(&vectors, "in.npy", &error), &error))
        assert((size_t)(vectors.rows * vectors.width) < input.size);
    vectors_free(&vectors);
}

static void read_pairs(const char *path) {
    PairStore store;
    Error error = {0};
    Bytes read[MOST_SEQUENCES];
    bool ok = checked(pair_store_open(&store, path, &error), &error);
    const PairExtra stored = store.summary.columns.extra;
    store.wanted = (ExtraWanted){
        .kind = stored == EXTRA_NONE ? EXTRA_TEACHER : stored, .side = 1, .longest = 3};
    ok = ok &&
         checked(pair_store_hold_out(&store, &(Holdout){.samples = 1, .held = 1}, &error), &error);
    for (int64_t i = 0; ok && i < store.summary.count; i++) {
        ok = checked(pair_store_read_all(&store, i, read, &error), &error);
        assert(!ok || id_count(read[0]) + id_count(read[1]) <= store.summary.sides.longest);
        assert(!ok || (id_count(read[SIDES]) >= 1 && id_count(read[SIDES]) <= 3));
    }
    pair_store_close(&store);
}

static void read_conversations(const char *path) {
    ChatStore store;
    ChatSplit split = {0};
    Error error = {0};
    Bytes ids;
    bool ok =
        checked(chat_store_open(&store, path, VOCABULARY, &error) &&
                    chat_split_make(&split, buffer_bytes(&store.index.entries), 3, 0.5, 1, &error),
                &error);
    for (int64_t i = 0; ok && i < split.count; i++) {
        ok = checked(chat_store_read(&store, i, &ids, &error), &error);
        assert(!ok || id_count(ids) == chat_index_at(&store.index, i)->length);
    }
    chat_split_free(&split);
    chat_store_close(&store);
}

/* A description, then records. */
void fuzz_store(Bytes input) {
    Error error;
    const Bytes text = next_file(&input);
    json_t *description = text.data ? json_parse_object(text, "description", &error) : NULL;
    if (!description) return;
    const bool pairs = json_object_get(description, "specials");
    const bool chats = json_object_get(description, "template");
    const char *kind = pairs ? PAIRS_KIND : chats ? CHAT_KIND : TOKENS_KIND;
    LmdbWriter writer;
    bool ok = lmdb_writer_open(&writer, "in.lmdb", &error);
    while (ok && input.size > 0) ok = lmdb_writer_add(&writer, next_file(&input), &error);
    ok = ok && lmdb_writer_commit(&writer, kind, description, &error);
    lmdb_writer_close(&writer);
    assert(ok);
    (pairs ? read_pairs : chats ? read_conversations : read_tokens)("in.lmdb");
    tree_remove("in.lmdb");
}
