/* Classes of characters, as the tokenizers library draws them. */
#pragma once

#include "common/base/text.h"

#include <utf8proc.h>

static inline bool is_white_space(int32_t code) {
    if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r');
    const utf8proc_category_t category = utf8proc_category(code);
    return code == 0x85 || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

/* What \w matches: letters, marks, digits, connectors, joiners and letters in circles. */
#define WORD_CHARACTERS                                                                            \
    "\\w\\x{200c}\\x{200d}\\x{24b6}-\\x{24e9}\\x{1f130}-\\x{1f149}\\x{1f150}-\\x{1f169}"           \
    "\\x{1f170}-\\x{1f189}"

/* The offset at which the character before `at` begins. */
static inline size_t character_before(Bytes text, size_t at) {
    while (--at > 0 && (text.data[at] & 0xc0) == 0x80) continue;
    return at;
}

static inline int32_t character_at(Bytes text, size_t at) {
    text = bytes_after(text, at);
    return text_next(&text);
}

/* The offsets at which the white space around `at` ends, and begins. */
static inline size_t skip_white_space(Bytes text, size_t at) {
    for (Bytes rest = bytes_after(text, at); rest.size > 0 && is_white_space(text_next(&rest));)
        at = text.size - rest.size;
    return at;
}

static inline size_t skip_white_space_back(Bytes text, size_t at) {
    while (at > 0 && is_white_space(character_at(text, character_before(text, at))))
        at = character_before(text, at);
    return at;
}
