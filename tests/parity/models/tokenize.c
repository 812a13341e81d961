/* tokenize TOKENIZER: for each line of JSON on standard input, a string, prints its ids twice: from
 * the whole text, and from blocks of random sizes, cut as `prepare` cuts them. Then the number of
 * cuts, and the text that the ids decode to. */
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/tokenizer/load.h"

static json_t *ids_json(const Tokenizer *t, const Buffer *ids) {
    json_t *list = json_array();
    const Buffer *const parts[] = {&t->prefix, ids, &t->suffix};
    for (size_t p = 0; p < LENGTH(parts); p++)
        for (int64_t i = 0; i < id_count(buffer_bytes(parts[p])); i++)
            json_array_append_new(list, json_integer(ids_of(buffer_bytes(parts[p]))[i]));
    return list;
}

static bool encode_in_blocks(const Tokenizer *t, Bytes text, Buffer *ids, int *cuts, Error *error) {
    enum { LARGEST_BLOCK = 600 };
    static Buffer cache;
    for (size_t pending = 0; text.size > 0;) {
        pending += 1 + random_below(random_at(text.size, pending), LARGEST_BLOCK);
        const size_t size =
            pending < text.size ? tokenizer_last_break(t, (Bytes){text.data, pending}) : text.size;
        if (size == 0) continue;
        if (!tokenizer_encode(
                t, &(Passage){.text = {text.data, size}, .continues = *cuts >= 0, .cache = &cache},
                ids, error))
            return false;
        ++*cuts;
        text = bytes_after(text, size);
        pending -= size;
    }
    return true;
}

static bool answer(const Tokenizer *t, Bytes text, Error *error) {
    SCOPED(buffer_free) Buffer whole = {0}, blocks = {0}, bytes = {0}, decoded = {0};
    int cuts = -1;
    if (!tokenizer_encode(t, &(Passage){.text = text}, &whole, error) ||
        !encode_in_blocks(t, text, &blocks, &cuts, error))
        return false;
    for (int64_t i = 0; i < id_count(buffer_bytes(&whole)); i++)
        tokenizer_decode(t, ids_of(buffer_bytes(&whole))[i], i == 0, &bytes);
    text_append_valid(&decoded, buffer_bytes(&bytes));
    json_auto_t *result = json_pack("[o o i s%]", ids_json(t, &whole), ids_json(t, &blocks), cuts,
                                    buffer_text(&decoded), decoded.size);
    return (json_dumpf(result, stdout, JSON_ENSURE_ASCII) == 0 && puts("") >= 0) ||
           FAIL_MEMORY(error);
}

int main(int argc, char **argv) {
    Error error;
    Tokenizer *tokenizer = tokenizer_load(argv[argc - 1], &error);
    bool ok = tokenizer != NULL;
    const size_t flags = JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DISABLE_EOF_CHECK;
    for (json_t *text; ok && (text = json_loadf(stdin, flags, NULL)); json_decref(text))
        ok = answer(tokenizer, (Bytes){json_string_value(text), json_string_length(text)}, &error);
    tokenizer_destroy(tokenizer);
    return ok ? 0 : error_report(&error);
}
