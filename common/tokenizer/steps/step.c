#include "common/tokenizer/steps/step.h"

void encoding_free(Encoding *e) {
    pcre2_match_data_free(e->match);
    for (size_t i = 0; i < LENGTH(e->normalized); i++) buffer_free(&e->normalized[i]);
    for (size_t i = 0; i < LENGTH(e->pieces); i++) buffer_free(&e->pieces[i]);
    buffer_free(&e->scratch);
}

static bool read_step(void *steps, const json_t *step, const char *part, const char *list,
                      const StepType *types, Error *error) {
    const char *type = json_get_text(step, "type");
    if (strcmp(type, "Sequence") == 0) {
        const json_t *inner = json_object_get(step, list);
        for (size_t i = 0; i < json_array_size(inner); i++)
            if (!read_step(steps, json_array_get(inner, i), part, list, types, error)) return false;
        return true;
    }
    while (types->type && strcmp(types->type, type) != 0) types++;
    if (!types->type)
        return FAIL_UNSUPPORTED(
            error, "its %s '%s' is not supported; docs/tokenizers.md lists those that are", part,
            type);
    return types->read(steps, step, error) || FAIL_WITHIN(error, "its %s %s", part, type);
}

bool steps_read(void *steps, const json_t *root, const char *part, const char *list,
                const StepType *types, Error *error) {
    const json_t *step = json_given(root, part);
    return !step || read_step(steps, step, part, list, types, error);
}

bool steps_check_count(int count, Error *error) {
    return count < MAX_STEPS ||
           FAIL(error, BAD_INPUT, "over %d steps, which is the limit", MAX_STEPS);
}

bool step_read_text(const json_t *step, const char *key, StepText *text, Error *error) {
    const json_t *value = json_object_get(step, key);
    const Bytes bytes = string_bytes(value);
    if (!json_is_string(value) || bytes.size >= sizeof text->text)
        return json_refuse(value, key, "a string of under 64 bytes", error);
    *text = (StepText){.size = bytes.size};
    memcpy(text->text, bytes.data, bytes.size);
    return true;
}

bool step_read_pattern(const json_t *step, Regex *regex, Error *error) {
    const json_t *pattern = json_object_get(step, "pattern");
    const json_t *literal = json_object_get(pattern, "String");
    return literal ? regex_compile_literal(regex, string_bytes(literal), error)
                   : regex_compile(regex, string_bytes(json_object_get(pattern, "Regex")), error);
}

bool is_set(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return json_is_true(value) || json_is_object(value) || json_number_value(value) != 0 ||
           json_array_size(value) > 0 || json_string_length(value) > 0;
}

Bytes string_bytes(const json_t *string) {
    return (Bytes){json_is_string(string) ? json_string_value(string) : "",
                   json_string_length(string)};
}

void append_replaced(Buffer *out, Bytes text, Bytes from, Bytes to) {
    for (const char *at;
         from.size > 0 && (at = memmem(text.data, text.size, from.data, from.size));) {
        buffer_append(out, text.data, (size_t)(at - text.data));
        buffer_append(out, to.data, to.size);
        text = bytes_after(text, (size_t)(at - text.data) + from.size);
    }
    buffer_append(out, text.data, text.size);
}
