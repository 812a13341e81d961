#include "common/tokenizer/steps/byte_level.h"

#include "common/base/text.h"

/* The invisible bytes are 0 to 32, 127 to 160, and 173. Each run is spelled from here on. */
enum { CONTROLS = 0x100, HIGH_CONTROLS = CONTROLS + 33, SOFT_HYPHEN = HIGH_CONTROLS + 34 };

int32_t byte_level_character(unsigned char byte) {
    if (byte <= ' ') return CONTROLS + byte;
    if (byte >= 127 && byte <= 160) return HIGH_CONTROLS + byte - 127;
    return byte == 173 ? SOFT_HYPHEN : byte;
}

void byte_level_spell(Buffer *out, Bytes bytes) {
    for (size_t i = 0; i < bytes.size; i++)
        text_append_character(out, byte_level_character((unsigned char)bytes.data[i]));
}

bool byte_level_read(Buffer *out, Bytes token) {
    bool all_bytes = true;
    while (token.size > 0) {
        const int32_t code = text_next(&token);
        const unsigned char byte =
            (unsigned char)(code == SOFT_HYPHEN     ? 173
                            : code >= HIGH_CONTROLS ? code - HIGH_CONTROLS + 127
                                                    : code);
        if (byte_level_character(byte) == code) {
            buffer_append(out, &byte, 1);
            continue;
        }
        text_append_character(out, code);
        all_bytes = false;
    }
    return all_bytes;
}
