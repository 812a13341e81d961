#include "common/tokenizer/steps/post_processor.h"

static bool add_id(const Tokenizer *t, const json_t *id, Buffer *ids, Error *error) {
    if (!json_is_integer(id) || json_integer_value(id) < 0 || json_integer_value(id) >= t->size)
        return json_refuse(id, "a special token's id", "in the vocabulary", error);
    ids_append(ids, (int32_t)json_integer_value(id));
    return buffer_check(ids, error);
}

static bool check_first(const Tokenizer *t, Error *error) {
    return t->prefix.size + t->suffix.size == 0 ||
           FAIL_UNSUPPORTED(error, "a second step that adds tokens is not supported");
}

static bool read_framing(void *tokenizer, const json_t *json, Error *error) {
    Tokenizer *t = tokenizer;
    return check_first(t, error) &&
           add_id(t, json_array_get(json_object_get(json, "cls"), 1), &t->prefix, error) &&
           add_id(t, json_array_get(json_object_get(json, "sep"), 1), &t->suffix, error);
}

static bool read_template(void *tokenizer, const json_t *json, Error *error) {
    enum { MOST_IDS = 16 };
    Tokenizer *t = tokenizer;
    const json_t *items = json_object_get(json, "single"),
                 *tokens = json_object_get(json, "special_tokens");
    int texts = 0;
    bool ok = check_first(t, error);
    for (size_t i = 0; ok && i < json_array_size(items); i++) {
        const json_t *special = json_object_get(json_array_get(items, i), "SpecialToken");
        const json_t *ids =
            json_object_get(json_object_get(tokens, json_get_text(special, "id")), "ids");
        Buffer *side = texts > 0 ? &t->suffix : &t->prefix;
        texts += !special;
        ok = !special ||
             (ids && id_count(buffer_bytes(side)) + (int64_t)json_array_size(ids) <= MOST_IDS) ||
             FAIL(error, BAD_INPUT, "'%s' has no ids, or passes the limit of %d",
                  json_get_text(special, "id"), MOST_IDS);
        for (size_t k = 0; ok && special && k < json_array_size(ids); k++)
            ok = add_id(t, json_array_get(ids, k), side, error);
    }
    return ok && (texts == 1 || FAIL(error, BAD_INPUT, "its template must have the text once"));
}

/* It only moves offsets. */
static bool read_byte_level(void *tokenizer, const json_t *json, Error *error) {
    (void)tokenizer, (void)json, (void)error;
    return true;
}

static const StepType types[] = {
    {"TemplateProcessing", read_template},
    {"BertProcessing", read_framing},
    {"RobertaProcessing", read_framing},
    {"ByteLevel", read_byte_level},
    {0},
};

bool post_processor_read(Tokenizer *tokenizer, const json_t *root, Error *error) {
    return steps_read(tokenizer, root, "post_processor", "processors", types, error);
}

static void add_special(json_t *template, json_t *tokens, const char *token, int64_t id) {
    if (!token) return;
    json_array_append_new(template,
                          json_pack("{s{ss si}}", "SpecialToken", "id", token, "type_id", 0));
    json_object_set_new(
        tokens, token,
        json_pack("{ss s[I] s[s]}", "id", token, "ids", (json_int_t)id, "tokens", token));
}

json_t *post_processor_json(const char *start, int64_t start_id, const char *end, int64_t end_id) {
    json_t *single = json_array(), *pair = json_array(), *tokens = json_object();
    for (int text = 0; text < 3; text++) {
        json_t *template = text == 0 ? single : pair;
        add_special(template, tokens, start, start_id);
        json_array_append_new(template, json_pack("{s{ss si}}", "Sequence", "id",
                                                  text < 2 ? "A" : "B", "type_id", 0));
        add_special(template, tokens, end, end_id);
    }
    return json_pack("{ss so so so}", "type", "TemplateProcessing", "single", single, "pair", pair,
                     "special_tokens", tokens);
}
