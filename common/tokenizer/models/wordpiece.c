/* BERT's WordPiece (Devlin et al., 2019): the longest token first, from left to right. */
#include "common/base/hash.h"
#include "common/tokenizer/models/token_model.h"
#include "common/tokenizer/tokenizer.h"
#include "common/tokenizer/trie.h"

typedef struct {
    Trie trie;
    uint32_t within_word; /* the node after the prefix of a token that goes on with a word */
    bool can_continue;
    size_t longest_word; /* characters; a longer one is unknown */
} WordPiece;

static bool accepts(const json_t *root) {
    return json_is_object(model_field(root, "vocab")) &&
           json_is_string(model_field(root, "continuing_subword_prefix"));
}

static bool read_model(TokenModel *model, const json_t *json, Error *error) {
    WordPiece *w = model->state;
    json_t *vocabulary = json_object_get(json, "vocab");
    const char *unknown = json_get_text(json, "unk_token"), *token;
    if ((model->unknown = vocabulary_id(vocabulary, unknown)) < 0)
        return FAIL(error, BAD_INPUT, "its unk_token '%s' has no id", unknown);
    const int64_t longest = json_get_integer(json, "max_input_chars_per_word");
    w->longest_word = longest > 0 ? (size_t)longest : 100;

    SCOPED(buffer_free) Buffer entries = {0};
    const json_t *number;
    json_object_foreach (vocabulary, token, number) {
        const int32_t id = (int32_t)json_integer_value(number);
        const TrieEntry entry = {.key = rows_at(&model->tokens, (size_t)id), .value = id};
        buffer_append(&entries, &entry, sizeof entry);
        model->hash += hash_bytes(bytes_of(token), (uint64_t)id);
    }
    if (!trie_build(&w->trie, &entries, error)) return false;
    const char *prefix = json_get_text(json, "continuing_subword_prefix");
    while (*prefix && (w->within_word = trie_step(&w->trie, w->within_word, *prefix))) prefix++;
    w->can_continue = !*prefix;
    return true;
}

static void release(void *state) {
    trie_free(&((WordPiece *)state)->trie);
}

/* False if there is no token at some place. */
static bool encode_pieces(const WordPiece *w, Bytes word, Buffer *ids) {
    size_t characters = 0;
    for (size_t i = 0; i < word.size; i++) characters += (word.data[i] & 0xc0) != 0x80;
    if (characters > w->longest_word) return false;
    for (uint32_t node = 0; word.size > 0; node = w->within_word) {
        int32_t id = 0;
        const size_t size = trie_longest(&w->trie, node, word, &id);
        word = bytes_after(word, size);
        if (size == 0 || (word.size > 0 && !w->can_continue)) return false;
        ids_append(ids, id);
    }
    return true;
}

static bool encode(const void *context, Encoding *e, Bytes word) {
    const TokenModel *model = context;
    const size_t before = e->ids->size;
    if (encode_pieces(model->state, word, e->ids)) return true;
    e->ids->size = before;
    ids_append(e->ids, model->unknown);
    e->unknown += (int64_t)word.size;
    return true;
}

const TokenModelKind wordpiece_model = {
    .type = "WordPiece",
    .state_size = sizeof(WordPiece),
    .accepts = accepts,
    .read = read_model,
    .release = release,
    .encode = encode,
};
