#include "common/tokenizer/tokenizer.h"

#include "common/base/files.h"
#include "common/base/hash.h"
#include "common/base/json.h"
#include "common/base/text.h"

enum { CODE_POINTS = 0x110000 };

/* Large, but only the pages of scripts in use are ever touched. */
struct Tokenizer {
    int32_t size;
    int32_t code_of[CODE_POINTS];
    int32_t id_after[CODE_POINTS]; /* id + 1, or 0 for none */
};

static Tokenizer *create(Error *error) {
    Tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    if (!tokenizer) (void)FAIL_MEMORY(error);
    return tokenizer;
}

void tokenizer_destroy(Tokenizer *tokenizer) {
    free(tokenizer);
}

Tokenizer *tokenizer_build(const Bytes *texts, size_t count, Error *error) {
    Tokenizer *tokenizer = create(error);
    if (!tokenizer) return NULL;
    for (size_t i = 0; i < count; i++)
        for (Bytes rest = texts[i]; rest.size > 0;) {
            int32_t code = text_next(&rest);
            if (code > 0) tokenizer->id_after[code] = 1;
        }
    for (int32_t code = 0; code < CODE_POINTS; code++) {
        if (!tokenizer->id_after[code]) continue;
        tokenizer->code_of[tokenizer->size++] = code;
        tokenizer->id_after[code] = tokenizer->size;
    }
    return tokenizer;
}

static bool is_set(const json_t *value) {
    return value && !json_is_null(value) && !(json_is_array(value) && json_array_size(value) == 0);
}

/* False unless the file maps single characters, and nothing else, onto 0, 1, 2, ... */
static bool read_characters(Tokenizer *tokenizer, const json_t *root) {
    json_t *model = json_object_get(root, "model"), *vocabulary = json_object_get(model, "vocab");
    size_t size = json_object_size(vocabulary);
    if (strcmp(json_get_text(model, "type"), "BPE") != 0 || size == 0 || size > CODE_POINTS ||
        is_set(json_object_get(model, "merges")) || is_set(json_object_get(root, "normalizer")) ||
        is_set(json_object_get(root, "pre_tokenizer")))
        return false;
    const char *key;
    const json_t *value;
    json_object_foreach (vocabulary, key, value) {
        Bytes text = bytes_of(key);
        int32_t code = text.size > 0 ? text_next(&text) : -1;
        json_int_t id = json_is_integer(value) ? json_integer_value(value) : -1;
        if (code <= 0 || text.size > 0 || id < 0 || id >= (json_int_t)size ||
            tokenizer->code_of[id])
            return false;
        tokenizer->code_of[id] = code;
        tokenizer->id_after[code] = (int32_t)id + 1;
    }
    tokenizer->size = (int32_t)size;
    return true;
}

bool tokenizer_parse(Tokenizer **tokenizer, Bytes json, const char *name, Error *error) {
    json_t *root = json_parse_object(json, name, error);
    *tokenizer = root ? create(error) : NULL;
    bool ok = *tokenizer != NULL;
    if (ok && !read_characters(*tokenizer, root)) {
        tokenizer_destroy(*tokenizer);
        *tokenizer = NULL;
    }
    json_decref(root);
    return ok;
}

Tokenizer *tokenizer_load(const char *path, Error *error) {
    Path name = path_is_folder(path) ? path_join(path, TOKENIZER_FILE) : path_format("%s", path);
    Mapping file;
    Tokenizer *tokenizer = NULL;
    if (mapping_open(&file, name.text, error) &&
        tokenizer_parse(&tokenizer, file.bytes, name.text, error) && !tokenizer)
        error_set(error, BAD_INPUT,
                  "%s is not a character tokenizer, the one kind that Millrace reads",
                  path_short(name.text));
    mapping_close(&file);
    return tokenizer;
}

bool tokenizer_save(const Tokenizer *tokenizer, const char *folder, Error *error) {
    json_t *vocabulary = json_object();
    Buffer text = {0};
    bool ok = true;
    for (int32_t id = 0; ok && id < tokenizer->size; id++) {
        buffer_clear(&text);
        tokenizer_decode(tokenizer, id, &text);
        ok = !text.failed && json_object_set_new(vocabulary, text.data, json_integer(id)) == 0;
    }
    buffer_free(&text);
    json_t *root =
        json_pack("{ss s[] sn sn sn s{ss} s{ss so s[]}}", "version", "1.0", "added_tokens",
                  "normalizer", "pre_tokenizer", "post_processor", "decoder", "type", "Fuse",
                  "model", "type", "BPE", "vocab", vocabulary, "merges");
    if (!ok) {
        json_decref(root);
        return FAIL_MEMORY(error);
    }
    /* Without this, transformers would choose GPT-2's tokenizer class from config.json. */
    return json_write_new(path_join(folder, TOKENIZER_FILE).text, root, error) &&
           json_write_new(path_join(folder, TOKENIZER_CONFIG_FILE).text,
                          json_pack("{ss sb}", "tokenizer_class", "PreTrainedTokenizerFast",
                                    "clean_up_tokenization_spaces", false),
                          error);
}

int64_t tokenizer_size(const Tokenizer *tokenizer) {
    return tokenizer->size;
}

uint64_t tokenizer_fingerprint(const Tokenizer *tokenizer) {
    if (!tokenizer) return 0;
    return hash_bytes(
        (Bytes){(const char *)tokenizer->code_of, (size_t)tokenizer->size * sizeof(int32_t)}, 0);
}

size_t tokenizer_encode(const Tokenizer *tokenizer, Bytes *text, int32_t *ids, size_t capacity) {
    size_t count = 0;
    for (Bytes rest = *text; rest.size > 0 && count < capacity; *text = rest) {
        int32_t code = text_next(&rest);
        if (code < 0 || !tokenizer->id_after[code]) break;
        ids[count++] = tokenizer->id_after[code] - 1;
    }
    return count;
}

bool tokenizer_reject(Bytes rest, Error *error) {
    const char *start = rest.data;
    int32_t code = text_next(&rest);
    if (code < 0)
        return FAIL(error, BAD_INPUT, "the byte 0x%02x is not valid UTF-8", (unsigned char)*start);
    return FAIL(error, BAD_INPUT, "the tokenizer has no id for '%.*s' (U+%04X)",
                (int)(rest.data - start), start, (unsigned)code);
}

void tokenizer_decode(const Tokenizer *tokenizer, int32_t id, Buffer *out) {
    text_append_character(out, id >= 0 && id < tokenizer->size ? tokenizer->code_of[id] : -1);
}
