#include "common/tokenizer/models/token_model.h"

#include "common/base/allocate.h"
#include "common/base/number.h"
#include "common/tokenizer/steps/byte_level.h"
#include "common/tokenizer/steps/decoder.h"

#define NUL_ESCAPE "\\uFDEE"
#define NUL_STAND_IN "\xef\xb7\xae"

/* Memory goes by the highest id, so only this many below it may lack a token. */
enum { MOST_GAPS = 1 << 16, LONGEST_TOKEN = 1 << 14 };

static const TokenModelKind *const kinds[] = {&characters_model, &bpe_model, &unigram_model,
                                              &wordpiece_model};

const TokenModelKind *token_model_kind(const json_t *root, Error *error) {
    const char *type = json_get_text(json_object_get(root, "model"), "type");
    for (size_t i = 0; i < LENGTH(kinds); i++)
        if ((!*type || strcmp(type, kinds[i]->type) == 0) && kinds[i]->accepts(root))
            return kinds[i];
    (void)FAIL_UNSUPPORTED(
        error, "its model '%s' is not supported, only BPE, Unigram and WordPiece", type);
    return NULL;
}

json_t *tokenizer_json_parse(Bytes text, const char *name, Error *error) {
    static const char nul[] = "\\u0000";
    if (!memmem(text.data, text.size, nul, strlen(nul)))
        return json_parse_object(text, name, error);
    SCOPED(buffer_free) Buffer copy = {0};
    buffer_append(&copy, text.data, text.size);
    for (size_t at = 0; at < copy.size; at += copy.data[at] == '\\' ? 2 : 1)
        if (bytes_start_with(bytes_after(text, at), nul))
            memcpy(copy.data + at, NUL_ESCAPE, strlen(nul));
    return buffer_check(&copy, error) ? json_parse_object(buffer_bytes(&copy), name, error) : NULL;
}

bool token_model_append_text(const TokenModel *model, const char *name, Buffer *out) {
    if (model->of_bytes) return byte_level_read(out, bytes_of(name));
    append_replaced(out, bytes_of(name), bytes_of(NUL_STAND_IN), (Bytes){"", 1});
    return true;
}

int32_t vocabulary_id(const json_t *vocabulary, const char *token) {
    const json_t *id = json_object_get(vocabulary, token);
    const json_int_t value = json_is_integer(id) ? json_integer_value(id) : -1;
    return value >= 0 && value < INT32_MAX ? (int32_t)value : -1;
}

typedef struct {
    Bytes text;
    bool added;
} Token;

typedef struct {
    Token *items;
    size_t count, capacity;
} Tokens;

static bool set_token(Tokens *tokens, const json_t *number, json_int_t id, Token token,
                      Error *error) {
    if (number) id = json_is_integer(number) ? json_integer_value(number) : -1;
    if (id < 0) return FAIL(error, BAD_INPUT, "the token '%s' has no valid id", token.text.data);
    if ((size_t)id >= tokens->capacity)
        return FAIL(
            error, BAD_INPUT,
            "the token '%s' has the id %s, which leaves more than the limit of %s ids unused",
            token.text.data, label_count(id).text, label_count(MOST_GAPS).text);
    if (token.text.size > LONGEST_TOKEN)
        return FAIL(error, BAD_INPUT, "the token %s is over the limit of %s bytes",
                    label_count(id).text, label_count(LONGEST_TOKEN).text);
    tokens->items[id] = token;
    if ((size_t)id >= tokens->count) tokens->count = (size_t)id + 1;
    return true;
}

/* The vocabulary is an object of ids, or Unigram's list of tokens with their scores. */
static bool read_tokens(TokenModel *model, const json_t *root, Error *error) {
    json_t *vocabulary = model_field(root, "vocab"), *added = json_object_get(root, "added_tokens"),
           *value;
    Tokens tokens = {.capacity = json_object_size(vocabulary) + json_array_size(vocabulary) +
                                 json_array_size(added) + MOST_GAPS};
    bool ok = (tokens.items = allocate(tokens.capacity, sizeof(Token), error)) != NULL;
    const char *text;
    size_t i;
    json_object_foreach (vocabulary, text, value)
        ok = ok && set_token(&tokens, value, -1, (Token){.text = bytes_of(text)}, error);
    json_array_foreach (vocabulary, i, value)
        ok = ok && set_token(&tokens, NULL, (json_int_t)i,
                             (Token){.text = string_bytes(json_array_get(value, 0))}, error);
    model->own_count = tokens.count;
    json_array_foreach (added, i, value)
        ok = ok && set_token(&tokens, json_object_get(value, "id"), -1,
                             (Token){.text = string_bytes(json_object_get(value, "content")),
                                     .added = true},
                             error);

    for (i = 0; ok && i < tokens.count; i++) {
        const Token token = tokens.items[i];
        if (token.text.data && !token.added)
            token_model_append_text(model, token.text.data, &model->tokens.data);
        else
            buffer_append(&model->tokens.data, token.text.data, token.text.size);
        rows_end(&model->tokens);
    }
    free(tokens.items);
    return ok && rows_check(&model->tokens, error) &&
           (model->own_count > 0 || FAIL(error, BAD_INPUT, "its vocabulary is empty"));
}

static void find_neighbours(TokenModel *model) {
    for (size_t id = 0; id < model->own_count; id++) {
        const Bytes token = rows_at(&model->tokens, id);
        for (size_t i = 1; i < token.size; i++)
            model->neighbours[(unsigned char)token.data[i - 1]][(unsigned char)token.data[i]] =
                true;
    }
}

bool token_model_read(TokenModel *model, const json_t *root, Error *error) {
    model->unknown = -1;
    if (!read_tokens(model, root, error)) return false;
    find_neighbours(model);
    return (model->state = allocate(1, model->kind->state_size, error)) &&
           model->kind->read(model, json_object_get(root, "model"), error);
}

void token_model_free(TokenModel *model) {
    if (model->state && model->kind->release) model->kind->release(model->state);
    free(model->state);
    rows_free(&model->tokens);
}

ByteFallback byte_fallback_of(const TokenModel *model, const json_t *json) {
    ByteFallback fallback;
    memset(fallback.ids, -1, sizeof fallback.ids);
    const size_t count = is_set(json, "byte_fallback") ? model->own_count : 0;
    for (size_t id = 0; id < count; id++) {
        const int byte = fallback_byte(rows_at(&model->tokens, id));
        if (byte >= 0) fallback.ids[byte] = (int32_t)id;
    }
    return fallback;
}

bool byte_fallback_encode(const ByteFallback *fallback, Bytes text, Buffer *ids) {
    for (size_t i = 0; i < text.size; i++)
        if (fallback->ids[(unsigned char)text.data[i]] < 0) return false;
    for (size_t i = 0; i < text.size; i++)
        buffer_append(ids, &fallback->ids[(unsigned char)text.data[i]], sizeof(int32_t));
    return true;
}
