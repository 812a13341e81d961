/* nanoGPT's meta.pkl: {"vocab_size": n, "itos": {id: character}, "stoi": {character: id}}.
 *
 * A pickle is a program, and this runs none of it. It follows only the instructions that make
 * numbers, strings and dictionaries, and gives up at any other. */
#include "common/base/text.h"
#include "common/tokenizer/kind.h"

#include <inttypes.h>

typedef struct {
    Bytes rest;
    json_t *stack, *memo; /* a mark on the stack is null */
} Machine;

static bool take(Machine *m, size_t size, uint64_t *number) {
    *number = 0;
    if (m->rest.size < size) return false;
    memcpy(number, m->rest.data, size);
    m->rest = bytes_after(m->rest, size);
    return true;
}

static json_t *top(const Machine *m) {
    return json_array_get(m->stack, json_array_size(m->stack) - 1);
}

static bool push(Machine *m, json_t *value) {
    return json_array_append_new(m->stack, value) == 0;
}

static bool push_string(Machine *m, size_t length_size) {
    uint64_t size;
    if (!take(m, length_size, &size) || size > m->rest.size) return false;
    const char *text = m->rest.data;
    m->rest = bytes_after(m->rest, size);
    return push(m, json_stringn(text, size));
}

static Path key_of(uint64_t number) {
    return path_format("%" PRIu64, number);
}

/* Moves the keys and values from `first` on into the dictionary at `target`. Only the outermost one
 * may hold others, so nothing nests deeply or in a circle. */
static bool set_items(Machine *m, size_t target, size_t first) {
    const size_t size = json_array_size(m->stack);
    json_t *dictionary = json_array_get(m->stack, target);
    for (size_t i = first; i < size; i += 2) {
        json_t *key = json_array_get(m->stack, i), *value = json_array_get(m->stack, i + 1);
        Path number = key_of((uint64_t)json_integer_value(key));
        if ((json_is_object(value) && target > 0) ||
            json_object_set(dictionary, json_is_integer(key) ? number.text : json_string_value(key),
                            value) != 0)
            return false;
    }
    for (size_t i = size; i-- > target + 1;) json_array_remove(m->stack, i);
    return true;
}

static bool set_marked_items(Machine *m) {
    size_t after = json_array_size(m->stack);
    while (after > 0 && !json_is_null(json_array_get(m->stack, after - 1))) after--;
    return after >= 2 && set_items(m, after - 2, after);
}

static bool follow(Machine *m, uint64_t code) {
    const size_t depth = json_array_size(m->stack);
    uint64_t n;
    switch (code) {
    case 0x80: return take(m, 1, &n); /* PROTO */
    case 0x95: return take(m, 8, &n); /* FRAME */
    case '}': return push(m, json_object());
    case '(': return push(m, json_null());
    case 'K':
    case 'M':
    case 'J':
        return take(m,
                    code == 'K'   ? 1
                    : code == 'M' ? 2
                                  : 4,
                    &n) &&
               push(m, json_integer((json_int_t)n));
    case 0x8c:
    case 'X': return push_string(m, code == 'X' ? 4 : 1);
    case 0x94: return json_object_set(m->memo, key_of(json_object_size(m->memo)).text, top(m)) == 0;
    case 'q':
    case 'r':
        return take(m, code == 'q' ? 1 : 4, &n) &&
               json_object_set(m->memo, key_of(n).text, top(m)) == 0;
    case 'h':
    case 'j':
        return take(m, code == 'h' ? 1 : 4, &n) &&
               json_is_string(json_object_get(m->memo, key_of(n).text)) &&
               push(m, json_incref(json_object_get(m->memo, key_of(n).text)));
    case 's': return depth >= 3 && set_items(m, depth - 3, depth - 2);
    case 'u': return set_marked_items(m);
    default: return false;
    }
}

json_t *pickled_characters_json(Bytes pickle, Error *error) {
    Machine m = {pickle, json_array(), json_object()};
    uint64_t code = 0;
    for (int left = MOST_JSON_VALUES; left > 0 && take(&m, 1, &code) && follow(&m, code);) left--;

    const json_t *table = code == '.' ? json_object_get(top(&m), "itos") : NULL;
    const size_t count = json_object_size(table);
    Buffer codes = {0};
    for (size_t id = 0; id < count; id++) {
        Bytes text = bytes_of(json_get_text(table, key_of(id).text));
        int32_t character = text.size > 0 ? text_next(&text) : -1;
        if (character > 0 && text.size == 0) ids_append(&codes, character);
    }
    const bool whole = count > 0 && codes.size == count * sizeof(int32_t);
    json_t *root = whole ? characters_json(ids_of(buffer_bytes(&codes)), count) : NULL;
    if (!root) error_set(error, BAD_INPUT, "it holds no plain table of characters named itos");
    buffer_free(&codes);
    json_decref(m.stack);
    json_decref(m.memo);
    return root;
}
