/* How a byte-level vocabulary spells bytes: as themselves where they are visible, and otherwise as
 * the characters from U+0100 on. */
#pragma once

#include "common/base/buffer.h"

/* The character that spells a byte. */
int32_t byte_level_character(unsigned char byte);

void byte_level_spell(Buffer *out, Bytes bytes);

/* Appends the bytes that a token spells. A character that spells none is appended as it is, and the
 * result is then false. */
bool byte_level_read(Buffer *out, Bytes token);
