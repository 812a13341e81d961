#include "common/base/number.h"
#include "common/base/text.h"
#include "common/tokenizer/kind.h"

const char *const tokenizer_file_names[TOKENIZER_FILES] = {TOKENIZER_FILE_NAMES};

Tokenizer *tokenizer_create(const TokenizerKind *kind, Error *error) {
    Tokenizer *tokenizer = calloc(1, kind->state_size);
    if (tokenizer)
        *tokenizer = (Tokenizer){
            .kind = kind,
            .specials = {.start = -1, .end = -1, .padding = -1, .unknown = -1, .mask = -1}};
    else
        (void)FAIL_MEMORY(error);
    return tokenizer;
}

void tokenizer_destroy(Tokenizer *tokenizer) {
    if (!tokenizer) return;
    if (tokenizer->kind->release) tokenizer->kind->release(tokenizer);
    for (int i = 0; i < TOKENIZER_FILES; i++) buffer_free(&tokenizer->files[i]);
    free(tokenizer);
}

bool tokenizer_keep_json(Tokenizer *tokenizer, json_t *root, Error *error) {
    Buffer *file = &tokenizer->files[TOKENIZER_JSON];
    json_append(file, root, JSON_INDENT(2));
    json_decref(root);
    return buffer_check(file, error);
}

bool check_token_lines(Bytes text, const char *name, Error *error) {
    const Bytes valid = {text.data, text_valid_size(text)};
    const int64_t lines = text_count(valid, '\n');
    if (valid.size < text.size)
        return FAIL(error, BAD_INPUT, "%s:%lld: not valid UTF-8; save it as UTF-8", name,
                    (long long)lines + 1);
    if (lines == 0 && text_count(text_trim(text), '\r') > 0)
        return FAIL(error, BAD_INPUT,
                    "%s ends its lines with carriage returns; save it with line feeds", name);
    return lines <= MOST_JSON_VALUES ||
           FAIL(error, BAD_INPUT,
                "%s has over %s lines, which is the limit; check that it is the right file", name,
                label_count(MOST_JSON_VALUES).text);
}

json_t *added_token_json(const char *content, int64_t id) {
    return json_pack("{sI ss sb sb sb sb sb}", "id", (json_int_t)id, "content", content,
                     "single_word", false, "lstrip", false, "rstrip", false, "normalized", false,
                     "special", true);
}

json_t *framing_json(const char *type, const char *start, int64_t start_id, const char *end,
                     int64_t end_id) {
    return json_pack("{ss s[sI] s[sI] sb sb}", "type", type, "cls", start, (json_int_t)start_id,
                     "sep", end, (json_int_t)end_id, "trim_offsets", true, "add_prefix_space",
                     true);
}

Bytes tokenizer_file(const Tokenizer *tokenizer, int file) {
    const Bytes content = buffer_bytes(&tokenizer->files[file]);
    return content.size == 0 && file == TOKENIZER_CONFIG ? bytes_of(tokenizer->kind->config)
                                                         : content;
}

bool tokenizer_has_default_config(const Tokenizer *tokenizer) {
    return bytes_equal(tokenizer_file(tokenizer, TOKENIZER_CONFIG), tokenizer->kind->config);
}

bool tokenizer_save(const Tokenizer *tokenizer, const char *folder, Error *error) {
    for (int i = 0; i < TOKENIZER_FILES; i++) {
        const Bytes content = tokenizer_file(tokenizer, i);
        if (content.size > 0 &&
            !file_replace(path_join(folder, tokenizer_file_names[i]).text, content, error))
            return false;
    }
    return true;
}

bool tokenizer_encode(const Tokenizer *tokenizer, Bytes *text, Buffer *ids, Error *error) {
    return tokenizer->kind->encode(tokenizer, text, ids, error) && buffer_check(ids, error);
}

bool tokenizer_encode_sentence(const Tokenizer *tokenizer, Bytes text, int64_t longest, Buffer *ids,
                               Error *error) {
    const size_t most = ids->size + (size_t)(longest - 1) * sizeof(int32_t);
    /* SentencePiece takes 90 bytes for each one, and the ids of the rest would be cut anyway. */
    enum { MOST_BYTES = 1 << 20 };
    text = text_cut(text, MOST_BYTES);
    ids_append(ids, tokenizer->specials.start);
    if (!tokenizer_encode(tokenizer, &text, ids, error)) return false;
    if (ids->size > most) ids->size = most;
    ids_append(ids, tokenizer->specials.end);
    return buffer_check(ids, error);
}

void tokenizer_decode(const Tokenizer *tokenizer, int32_t id, Buffer *out) {
    if (id >= 0 && id < tokenizer->size)
        tokenizer->kind->decode(tokenizer, id, out);
    else
        text_append_character(out, -1);
}
