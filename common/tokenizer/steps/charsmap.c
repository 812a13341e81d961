#include "common/tokenizer/steps/charsmap.h"

#include "common/base/text.h"

#include <openssl/evp.h>
#include <utf8proc.h>

/* The map is the trie's size in bytes, its 32-bit units, and then strings that end in NUL. */
typedef struct {
    const uint32_t *units;
    size_t count;
    Bytes strings;
} Rules;

static Rules rules_of(const Buffer *map) {
    if (map->size == 0) return (Rules){0};
    const uint32_t *words = (const void *)map->data;
    return (Rules){.units = words + 1,
                   .count = words[0] / sizeof *words,
                   .strings = bytes_after(buffer_bytes(map), sizeof *words + words[0])};
}

bool charsmap_read(Buffer *map, Bytes base64, Error *error) {
    if (base64.size == 0) return true;
    uint8_t *bytes = buffer_extend(map, base64.size);
    if (!bytes) return FAIL_MEMORY(error);
    /* OpenSSL counts the padding too. */
    const int size = EVP_DecodeBlock(bytes, (const uint8_t *)base64.data, (int)base64.size) -
                     (int)text_count(base64, '=');
    uint32_t trie_size = UINT32_MAX;
    if (size >= (int)sizeof trie_size) memcpy(&trie_size, bytes, sizeof trie_size);
    const bool whole = (int64_t)trie_size + (int64_t)sizeof trie_size <= size;
    map->size = whole ? (size_t)size : 0;
    map->data[map->size] = '\0';
    return whole || FAIL(error, BAD_INPUT,
                         "its precompiled_charsmap is not valid base64 of SentencePiece's rules; "
                         "fetch the tokenizer again");
}

static size_t children_offset(uint32_t unit) {
    return (size_t)(unit >> 10) << ((unit & 1U << 9) >> 6);
}

/* What replaces the shortest prefix that has a rule, or NULL. */
static const char *replacement(const Rules *r, Bytes text) {
    if (r->count == 0) return NULL;
    size_t node = children_offset(r->units[0]);
    for (size_t i = 0; i < text.size && text.data[i]; i++) {
        const unsigned char byte = (unsigned char)text.data[i];
        if ((node ^= byte) >= r->count || (r->units[node] & 0x800000ff) != byte) return NULL;
        const bool has_leaf = r->units[node] >> 8 & 1;
        node ^= children_offset(r->units[node]);
        if (!has_leaf) continue;
        const size_t offset = node < r->count ? r->units[node] & INT32_MAX : SIZE_MAX;
        return offset < r->strings.size ? r->strings.data + offset : NULL;
    }
    return NULL;
}

static size_t grapheme_size(Bytes text) {
    if (text.size > 1 && (text.data[0] | text.data[1]) >> 7 == 0 && text.data[0] != '\r') return 1;
    Bytes rest = text;
    int32_t state = 0;
    for (int32_t previous = text_next(&rest); rest.size > 0;) {
        Bytes after = rest;
        const int32_t code = text_next(&after);
        if (utf8proc_grapheme_break_stateful(previous, code, &state)) break;
        previous = code;
        rest = after;
    }
    return text.size - rest.size;
}

/* Appends the text that is still unchanged before `part`, and what replaces that, if anything. */
static bool replace(const Rules *r, Bytes part, const char **unchanged, Buffer *out) {
    const char *found = replacement(r, part);
    if (!found) return false;
    buffer_append(out, *unchanged, (size_t)(part.data - *unchanged));
    text_append_valid(out, bytes_of(found));
    *unchanged = part.data + part.size;
    return true;
}

/* The tokenizers library replaces a short grapheme whole, and others a character at a time. That
 * differs from SentencePiece, but it is what transformers gives a model. */
void charsmap_apply(const Buffer *map, Bytes text, Buffer *out) {
    enum { SHORT_GRAPHEME = 5 };
    const Rules rules = rules_of(map);
    const char *unchanged = text.data;
    while (text.size > 0) {
        Bytes grapheme = {text.data, grapheme_size(text)};
        text = bytes_after(text, grapheme.size);
        if (grapheme.size <= SHORT_GRAPHEME && replace(&rules, grapheme, &unchanged, out)) continue;
        if (grapheme.size == 1) continue;
        while (grapheme.size > 0) {
            const char *start = grapheme.data;
            text_next(&grapheme);
            replace(&rules, (Bytes){start, (size_t)(grapheme.data - start)}, &unchanged, out);
        }
    }
    buffer_append(out, unchanged, (size_t)(text.data - unchanged));
}
