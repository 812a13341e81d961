#include "common/tokenizer/added_list.h"

#include "common/base/number.h"
#include "common/tokenizer/models/token_model.h"
#include "common/tokenizer/steps/added_tokens.h"

#include <stdlib.h>

/* Marks a token of added_tokens.json, which has no options until a configuration names it. */
#define UNDECIDED "undecided"

/* Replaces one of the same content, which keeps its place. */
static json_t *put(AddedList *list, const char *content, int64_t id, const json_t *options,
                   bool special) {
    static const char *const switches[] = {"single_word", "lstrip", "rstrip", "normalized"};
    if (!*content) return NULL;
    json_t *token = added_token_json(content, id, special);
    for (size_t i = 0; i < LENGTH(switches); i++)
        if (json_given(options, switches[i]))
            json_object_set_new(token, switches[i], json_boolean(is_set(options, switches[i])));
    const bool stored = json_object_set_new(list->tokens, content, token) == 0;
    list->failed |= !stored;
    return stored ? token : NULL;
}

typedef struct {
    int64_t id;
    const char *content;
    json_t *value;
} Listed;

static int by_id(const void *a, const void *b) {
    const Listed *x = a, *y = b;
    return x->id != y->id ? (x->id > y->id) - (x->id < y->id) : strcmp(x->content, y->content);
}

static Listed *sorted(Buffer *items, size_t *count) {
    *count = items->size / sizeof(Listed);
    if (*count > 0) qsort(items->data, *count, sizeof(Listed), by_id);
    return (void *)items->data;
}

bool added_list_read(AddedList *list, const json_t *root, json_t *decoder, json_t *by_content,
                     Error *error) {
    *list = (AddedList){.tokens = json_object(), .vocabulary = model_field(root, "vocab")};
    const char *key;
    json_t *value;
    size_t count;
    json_array_foreach (json_object_get(root, "added_tokens"), count, value)
        put(list, json_get_text(value, "content"), -1, value, is_set(value, "special"));

    SCOPED(buffer_free) Buffer others = {0};
    json_object_foreach (decoder, key, value) {
        Listed item = {.content = json_get_text(value, "content"), .value = value};
        if (!text_to_integer(key, &item.id) || !*item.content)
            return json_refuse(value, "each of added_tokens_decoder", "a token under its id",
                               error);
        buffer_append(&others, &item, sizeof item);
    }
    json_object_foreach (by_content, key, value) {
        if (!json_is_integer(value))
            return json_refuse(value, "each id in added_tokens.json", "a whole number", error);
        if (!json_object_get(list->tokens, key))
            buffer_append(&others, &(Listed){.id = json_integer_value(value), .content = key},
                          sizeof(Listed));
    }
    const Listed *items = sorted(&others, &count);
    for (size_t i = 0; i < count; i++) {
        json_t *token =
            put(list, items[i].content, -1, items[i].value, is_set(items[i].value, "special"));
        if (!items[i].value) json_object_set_new(token, UNDECIDED, json_true());
    }
    return buffer_check(&others, error);
}

void added_list_free(AddedList *list) {
    json_decref(list->tokens);
}

void added_list_name(AddedList *list, const char *content, const json_t *options) {
    json_t *token = json_object_get(list->tokens, content);
    if (!token || is_set(token, UNDECIDED)) put(list, content, -1, token ? NULL : options, true);
}

static const char *piece_at(const json_t *vocabulary, size_t id) {
    return string_bytes(json_array_get(json_array_get(vocabulary, id), 0)).data;
}

bool added_list_has(const AddedList *list, const char *content) {
    return json_object_get(list->tokens, content) != NULL;
}

bool added_list_knows(const AddedList *list, const char *content) {
    bool known = added_list_has(list, content) || json_object_get(list->vocabulary, content);
    for (size_t id = 0; !known && id < json_array_size(list->vocabulary); id++)
        known = strcmp(piece_at(list->vocabulary, id), content) == 0;
    return known;
}

/* Gives its id to each token that the vocabulary has. Returns the first id after that. */
static int64_t take_known_ids(const AddedList *list, json_t *vocabulary) {
    int64_t end = (int64_t)json_array_size(vocabulary);
    for (int64_t id = 0; id < end; id++)
        json_integer_set(
            json_object_get(json_object_get(list->tokens, piece_at(vocabulary, (size_t)id)), "id"),
            id);
    for (void *at = json_object_iter(vocabulary); at; at = json_object_iter_next(vocabulary, at)) {
        const json_int_t id = json_integer_value(json_object_iter_value(at));
        json_integer_set(
            json_object_get(json_object_get(list->tokens, json_object_iter_key(at)), "id"), id);
        if (id >= end && id < INT32_MAX) end = id + 1;
    }
    return end;
}

bool added_list_finish(AddedList *list, json_t *root, Error *error) {
    int64_t next = take_known_ids(list, model_field(root, "vocab"));
    SCOPED(buffer_free) Buffer all = {0};
    const char *content;
    json_t *token;
    json_object_foreach (list->tokens, content, token) {
        if (json_get_integer(token, "id") < 0)
            json_integer_set(json_object_get(token, "id"), next++);
        json_object_del(token, UNDECIDED);
        const Listed item = {
            .id = json_get_integer(token, "id"), .content = content, .value = token};
        buffer_append(&all, &item, sizeof item);
    }
    size_t count;
    const Listed *items = sorted(&all, &count);
    json_t *added = json_array();
    for (size_t i = 0; i < count; i++)
        list->failed |= json_array_append(added, items[i].value) != 0;
    return (json_object_set_new(root, "added_tokens", added) == 0 && !list->failed &&
            !all.failed) ||
           FAIL_MEMORY(error);
}

int32_t added_list_id(const AddedList *list, const char *content) {
    const json_t *token = json_object_get(list->tokens, content);
    return token ? (int32_t)json_get_integer(token, "id") : -1;
}

json_t *added_list_by_id(const json_t *root) {
    json_t *decoder = json_object(), *token;
    size_t i;
    json_array_foreach (json_object_get(root, "added_tokens"), i, token) {
        json_t *options = json_copy(token);
        json_object_del(options, "id");
        if (json_object_set_new(decoder,
                                label_format("%lld", (long long)json_get_integer(token, "id")).text,
                                options) == 0)
            continue;
        json_decref(decoder);
        return NULL;
    }
    return decoder;
}
