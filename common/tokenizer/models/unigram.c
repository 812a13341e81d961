/* The unigram model (Kudo, 2018): a word is cut into the tokens whose scores have the highest sum.
 * Sums and ties go as in the tokenizers library, which rounds otherwise than SentencePiece. */
#include "common/base/allocate.h"
#include "common/base/hash.h"
#include "common/base/text.h"
#include "common/tokenizer/models/token_model.h"
#include "common/tokenizer/tokenizer.h"
#include "common/tokenizer/trie.h"

#include <math.h>

/* How far below the rarest token a character with no token of its own scores. */
static const double unknown_penalty = 10;

typedef struct {
    Trie trie;
    double *scores, unknown_score;
    ByteFallback fallback;
} Unigram;

/* The best way to cut a word up to some byte: its score, and its last token. */
typedef struct {
    double score;
    int32_t id;
    uint32_t size; /* 0 until there is a way */
} BestPath;

static bool accepts(const json_t *root) {
    return json_is_array(model_field(root, "vocab"));
}

static bool read_model(TokenModel *model, const json_t *json, Error *error) {
    Unigram *u = model->state;
    const json_t *vocabulary = json_object_get(json, "vocab"),
                 *unknown = json_given(json, "unk_id");
    if (unknown &&
        (!json_is_integer(unknown) || (size_t)json_integer_value(unknown) >= model->own_count))
        return json_refuse(unknown, "unk_id", "in the vocabulary", error);
    if (unknown) model->unknown = (int32_t)json_integer_value(unknown);
    if (!(u->scores = allocate(model->own_count, sizeof *u->scores, error))) return false;

    SCOPED(buffer_free) Buffer entries = {0};
    double lowest = INFINITY;
    for (size_t id = 0; id < model->own_count; id++) {
        const json_t *score = json_array_get(json_array_get(vocabulary, id), 1);
        if (!json_is_number(score))
            return json_refuse(score, "each piece's score", "a number", error);
        lowest = fmin(lowest, u->scores[id] = json_number_value(score));
        buffer_append(&entries,
                      &(TrieEntry){.key = rows_at(&model->tokens, id), .value = (int32_t)id},
                      sizeof(TrieEntry));
    }
    u->unknown_score = lowest - unknown_penalty;
    u->fallback = byte_fallback_of(model, json);
    return trie_build(&u->trie, &entries, error);
}

static void release(void *state) {
    Unigram *u = state;
    trie_free(&u->trie);
    free(u->scores);
}

/* Over the tokens after XLM-R's first four, without its mask, and with scores as floats. So a
 * SentencePiece model and the tokenizer.json that is made from it agree. */
uint64_t unigram_hash(const TokenModel *model, uint64_t seed) {
    const Unigram *u = model->state;
    for (size_t id = 4; id < model->own_count; id++) {
        const Bytes token = rows_at(&model->tokens, id);
        const float score = (float)u->scores[id];
        if (id + 1 < model->own_count || !bytes_equal(token, "<mask>"))
            seed = hash_bytes((Bytes){(const char *)&score, sizeof score}, hash_bytes(token, seed));
    }
    return seed;
}

static void offer(BestPath *from, size_t size, int32_t id, double score) {
    const BestPath path = {.score = score + from->score, .id = id, .size = (uint32_t)size};
    if (from[size].size == 0 || path.score > from[size].score) from[size] = path;
}

static void find_best_paths(const TokenModel *model, Bytes word, BestPath *best) {
    const Unigram *u = model->state;
    for (Bytes rest = word, after = word; rest.size > 0; rest = after) {
        BestPath *from = best + (word.size - rest.size);
        text_next(&after);
        const size_t character = rest.size - after.size;
        bool has_token = false;
        uint32_t node = 0;
        for (size_t size = 1;
             size <= rest.size && (node = trie_step(&u->trie, node, rest.data[size - 1])); size++) {
            const int32_t id = trie_node(&u->trie, node)->value;
            if (id >= 0) offer(from, size, id, u->scores[id]);
            has_token |= id >= 0 && size == character;
        }
        if (!has_token) offer(from, character, model->unknown, u->unknown_score);
    }
}

/* The paths lead backwards. Afterwards, each one on the best has the token that starts there. */
static void reverse_best_path(BestPath *best, size_t end) {
    for (BestPath last = best[end]; end > 0;) {
        end -= last.size;
        const BestPath before = best[end];
        best[end] = last;
        last = before;
    }
}

static bool encode(const void *context, Encoding *e, Bytes word) {
    const TokenModel *model = context;
    const Unigram *u = model->state;
    buffer_clear(&e->scratch);
    BestPath *best = buffer_extend(&e->scratch, (word.size + 1) * sizeof *best);
    if (!best) return FAIL_MEMORY(e->error);
    memset(best, 0, e->scratch.size);
    find_best_paths(model, word, best);
    reverse_best_path(best, word.size);

    for (size_t at = 0, end; at < word.size; at = end) {
        const int32_t id = best[at].id;
        /* Unknown characters in a row make one token. */
        for (end = at + best[at].size;
             id == model->unknown && end < word.size && best[end].id == id;)
            end += best[end].size;
        const Bytes text = {word.data + at, end - at};
        if (id == model->unknown &&
            (id < 0 || !bytes_same(text, rows_at(&model->tokens, (size_t)id)))) {
            if (byte_fallback_encode(&u->fallback, text, e->ids)) continue;
            e->unknown += (int64_t)text.size;
        }
        if (id < 0)
            return FAIL(e->error, BAD_INPUT, "the tokenizer has no id for '%.*s', and no unk_id",
                        (int)best[at].size, text.data);
        ids_append(e->ids, id);
    }
    return true;
}

const TokenModelKind unigram_model = {
    .type = "Unigram",
    .state_size = sizeof(Unigram),
    .accepts = accepts,
    .read = read_model,
    .release = release,
    .encode = encode,
};
