/* One id per code point, stored as a BPE model with no merges. */
#include "common/base/hash.h"
#include "common/base/text.h"
#include "common/tokenizer/kind.h"
#include "common/tokenizer/load.h"

#include <utf8proc.h>

/* Large, but only the pages of scripts in use are ever touched. */
typedef struct {
    Tokenizer base;
    int32_t code_of[CODE_POINTS];
    int32_t id_after[CODE_POINTS]; /* id + 1, or 0 for none */
} Characters;

/* -1 unless the text is one character. */
static int32_t single_character(const char *key) {
    Bytes text = bytes_of(key);
    int32_t code = text.size > 0 ? text_next(&text) : -1;
    return text.size == 0 ? code : -1;
}

static bool accepts(json_t *root) {
    json_t *vocabulary = model_field(root, "vocab");
    if (!part_is(root, "model", "BPE") || json_object_size(vocabulary) == 0 ||
        is_set(model_field(root, "merges")) || is_set(json_object_get(root, "normalizer")) ||
        is_set(json_object_get(root, "pre_tokenizer")))
        return false;
    for (void *at = json_object_iter(vocabulary); at; at = json_object_iter_next(vocabulary, at))
        if (single_character(json_object_iter_key(at)) <= 0) return false;
    return true;
}

static bool read_table(Tokenizer *tokenizer, json_t *root, Error *error) {
    Characters *c = (Characters *)tokenizer;
    json_t *vocabulary = model_field(root, "vocab");
    tokenizer->size = (int64_t)json_object_size(vocabulary);
    for (void *at = json_object_iter(vocabulary); at; at = json_object_iter_next(vocabulary, at)) {
        const json_t *value = json_object_iter_value(at);
        const json_int_t id = json_is_integer(value) ? json_integer_value(value) : -1;
        if (id < 0 || id >= tokenizer->size || c->code_of[id])
            return FAIL(error, BAD_INPUT, "the characters' ids are not 0, 1, 2 and so on");
        c->code_of[id] = single_character(json_object_iter_key(at));
        c->id_after[c->code_of[id]] = (int32_t)id + 1;
    }
    tokenizer->fingerprint =
        hash_bytes((Bytes){(const char *)c->code_of, (size_t)tokenizer->size * sizeof(int32_t)}, 0);
    return true;
}

json_t *characters_json(json_t *vocabulary) {
    return json_pack("{ss s[] sn sn sn s{ss} s{ss so s[]}}", "version", "1.0", "added_tokens",
                     "normalizer", "pre_tokenizer", "post_processor", "decoder", "type", "Fuse",
                     "model", "type", "BPE", "vocab", vocabulary, "merges");
}

Tokenizer *tokenizer_of_characters(const bool present[CODE_POINTS], Error *error) {
    json_t *vocabulary = json_object(), *root = characters_json(vocabulary);
    Tokenizer *tokenizer = tokenizer_create(&characters_kind, error);
    bool ok = tokenizer && (root || FAIL_MEMORY(error));
    for (int32_t code = 1, id = 0; ok && code < CODE_POINTS; code++) {
        if (!present[code]) continue;
        char text[5] = "";
        utf8proc_encode_char(code, (uint8_t *)text);
        ok = json_object_set_new(vocabulary, text, json_integer(id++)) == 0 || FAIL_MEMORY(error);
    }
    ok = ok && read_table(tokenizer, root, error) &&
         tokenizer_keep_json(tokenizer, json_incref(root), error);
    json_decref(root);
    if (!ok) tokenizer_destroy(tokenizer);
    return ok ? tokenizer : NULL;
}

static bool encode(const Tokenizer *tokenizer, Bytes *text, Buffer *ids, Error *error) {
    const Characters *c = (const Characters *)tokenizer;
    for (Bytes rest = *text; rest.size > 0; *text = rest) {
        const int32_t code = text_next(&rest);
        if (code < 0)
            return FAIL(error, BAD_INPUT, "the byte 0x%02x is not valid UTF-8",
                        (unsigned char)*text->data);
        if (code == 0)
            return FAIL(error, BAD_INPUT,
                        "the text holds a NUL (\\u0000), which a table of characters never has an "
                        "id for; remove it, or use a byte-level tokenizer");
        if (!c->id_after[code])
            return FAIL(error, BAD_INPUT, "the tokenizer has no id for '%.*s' (U+%04X)",
                        (int)(rest.data - text->data), text->data, (unsigned)code);
        ids_append(ids, c->id_after[code] - 1);
    }
    return true;
}

static void decode(const Tokenizer *tokenizer, int32_t id, Buffer *out) {
    text_append_character(out, ((const Characters *)tokenizer)->code_of[id]);
}

const TokenizerKind characters_kind = {
    .state_size = sizeof(Characters),
    .config = "{\n  \"tokenizer_class\": \"PreTrainedTokenizerFast\",\n"
              "  \"clean_up_tokenization_spaces\": false\n}\n",
    .accepts = accepts,
    .read = read_table,
    .encode = encode,

    .decode = decode,
};

bool tokenizer_is_of_characters(const Tokenizer *tokenizer) {
    return tokenizer->kind == &characters_kind;
}
