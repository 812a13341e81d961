/* nanoGPT's meta.pkl: {"vocab_size": n, "itos": {id: character}, "stoi": {character: id}}.
 *
 * A pickle is a program, and this runs none of it. It follows only the instructions that make
 * numbers, strings and dictionaries, and gives up at any other. */
#include "common/base/number.h"
#include "common/tokenizer/models/token_model.h"
#include "common/tokenizer/older_files.h"

#include <inttypes.h>

typedef struct {
    Bytes rest;
    json_t *stack, *memo; /* a mark on the stack is null */
} Unpickler;

static bool take(Unpickler *u, size_t size, uint64_t *number) {
    *number = 0;
    if (u->rest.size < size) return false;
    memcpy(number, u->rest.data, size);
    u->rest = bytes_after(u->rest, size);
    return true;
}

static json_t *top(const Unpickler *u) {
    return json_array_get(u->stack, json_array_size(u->stack) - 1);
}

static bool push(Unpickler *u, json_t *value) {
    return json_array_append_new(u->stack, value) == 0;
}

static bool push_string(Unpickler *u, size_t length_size) {
    uint64_t size;
    if (!take(u, length_size, &size) || size > u->rest.size) return false;
    const char *text = u->rest.data;
    u->rest = bytes_after(u->rest, size);
    return push(u, json_stringn(text, size));
}

static Label key_of(uint64_t number) {
    return label_format("%" PRIu64, number);
}

/* Moves the keys and values from `first` on into the dictionary at `target`. Only the outermost one
 * may hold others, so nothing nests deeply or in a circle. */
static bool set_items(Unpickler *u, size_t target, size_t first) {
    const size_t size = json_array_size(u->stack);
    json_t *dictionary = json_array_get(u->stack, target);
    for (size_t i = first; i < size; i += 2) {
        json_t *key = json_array_get(u->stack, i), *value = json_array_get(u->stack, i + 1);
        const Label number = key_of((uint64_t)json_integer_value(key));
        if ((json_is_object(value) && target > 0) ||
            json_object_set(dictionary, json_is_integer(key) ? number.text : json_string_value(key),
                            value) != 0)
            return false;
    }
    for (size_t i = size; i-- > target + 1;) json_array_remove(u->stack, i);
    return true;
}

static bool set_marked_items(Unpickler *u) {
    size_t after = json_array_size(u->stack);
    while (after > 0 && !json_is_null(json_array_get(u->stack, after - 1))) after--;
    return after >= 2 && set_items(u, after - 2, after);
}

static bool execute(Unpickler *u, uint64_t code) {
    const size_t depth = json_array_size(u->stack);
    uint64_t n;
    switch (code) {
    case 0x80: return take(u, 1, &n); /* PROTO */
    case 0x95: return take(u, 8, &n); /* FRAME */
    case '}': return push(u, json_object());
    case '(': return push(u, json_null());
    case 'K': return take(u, 1, &n) && push(u, json_integer((json_int_t)n));
    case 'M': return take(u, 2, &n) && push(u, json_integer((json_int_t)n));
    case 'J': return take(u, 4, &n) && push(u, json_integer((json_int_t)n));
    case 0x8c:
    case 'X': return push_string(u, code == 'X' ? 4 : 1);
    case 0x94: return json_object_set(u->memo, key_of(json_object_size(u->memo)).text, top(u)) == 0;
    case 'q':
    case 'r':
        return take(u, code == 'q' ? 1 : 4, &n) &&
               json_object_set(u->memo, key_of(n).text, top(u)) == 0;
    case 'h':
    case 'j':
        return take(u, code == 'h' ? 1 : 4, &n) &&
               json_is_string(json_object_get(u->memo, key_of(n).text)) &&
               push(u, json_incref(json_object_get(u->memo, key_of(n).text)));
    case 's': return depth >= 3 && set_items(u, depth - 3, depth - 2);
    case 'u': return set_marked_items(u);
    default: return false;
    }
}

json_t *pickled_characters_json(Bytes pickle, Error *error) {
    Unpickler u = {.rest = pickle, .stack = json_array(), .memo = json_object()};
    uint64_t code = 0;
    for (int left = MOST_JSON_VALUES; left > 0 && take(&u, 1, &code) && execute(&u, code);) left--;

    const json_t *table = code == '.' ? json_object_get(top(&u), "itos") : NULL;
    const size_t count = json_object_size(table);
    json_t *vocabulary = json_object(), *root = characters_json(vocabulary);
    for (size_t id = 0; root && id < count; id++)
        json_object_set_new(vocabulary, json_get_text(table, key_of(id).text),
                            json_integer((json_int_t)id));
    if (!root || json_object_size(vocabulary) != count || !characters_model.accepts(root)) {
        error_set(error, BAD_INPUT, "it holds no plain table of characters named itos");
        json_decref(root);
        root = NULL;
    }
    json_decref(u.stack);
    json_decref(u.memo);
    return root;
}
