/* A C interface to the SentencePiece library; its exceptions become errors. The ids are the
 * library's own, which unigram.c maps to XLM-R's. Any number of threads may use a loaded model. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

#include "common/base/buffer.h"

typedef struct SentencePieceModel SentencePieceModel;

/* From the content of a model file, which is copied. */
SentencePieceModel *sentencepiece_load(Bytes model, Error *error);
void sentencepiece_destroy(SentencePieceModel *pieces);

int32_t sentencepiece_count(const SentencePieceModel *pieces);
Bytes sentencepiece_text(const SentencePieceModel *pieces, int32_t id);
float sentencepiece_score(const SentencePieceModel *pieces, int32_t id);

/* Appends int32 ids. */
bool sentencepiece_encode(const SentencePieceModel *pieces, Bytes text, Buffer *ids, Error *error);

/* Appends the content of a model file. */
bool sentencepiece_train(char *const *sentences, size_t count, int64_t size, Buffer *model,
                         Error *error);

#ifdef __cplusplus
}
#endif
