/* What we use of the SentencePiece library, which is C++. Its ids are not yet XLM-R's. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

#include "common/base/buffer.h"

#include <stdint.h>

typedef struct Pieces Pieces;

/* From the content of a model file; NULL with an error. */
Pieces *pieces_load(Bytes model, Error *error);
void pieces_destroy(Pieces *pieces);

int32_t pieces_count(const Pieces *pieces);
Bytes pieces_text(const Pieces *pieces, int32_t id);
float pieces_score(const Pieces *pieces, int32_t id);

/* Appends int32 ids. */
bool pieces_encode(const Pieces *pieces, Bytes text, Buffer *ids, Error *error);

/* Appends the content of a model file. */
bool pieces_train(char *const *sentences, size_t count, int64_t size, Buffer *model, Error *error);

#ifdef __cplusplus
}
#endif
