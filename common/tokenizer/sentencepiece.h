/* A C interface to the SentencePiece library; its exceptions become errors. It trains unigram
 * models, and encodes for version_1.c. Any number of threads may use a loaded model. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

#include "common/base/buffer.h"

typedef struct SentencePieceModel SentencePieceModel;

/* From the content of a model file, which is copied. */
SentencePieceModel *sentencepiece_load(Bytes model, Error *error);
void sentencepiece_destroy(SentencePieceModel *pieces);

/* Appends the library's own ids, as int32. */
bool sentencepiece_encode(const SentencePieceModel *pieces, Bytes text, Buffer *ids, Error *error);

/* Appends the content of a model file. */
bool sentencepiece_train(char *const *sentences, size_t count, int64_t size, Buffer *model,
                         Error *error);

#ifdef __cplusplus
}
#endif
