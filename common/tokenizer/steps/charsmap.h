/* SentencePiece's compiled normalization rules, which tokenizer.json has as the step Precompiled.
 * They are a double-array trie of strings, and what replaces each. */
#pragma once

#include "common/base/buffer.h"

/* From base 64. The map is a Buffer, and an empty one changes nothing. */
bool charsmap_read(Buffer *map, Bytes base64, Error *error);

/* Appends the normalized text, which is valid UTF-8 whatever the map holds. */
void charsmap_apply(const Buffer *map, Bytes text, Buffer *out);
