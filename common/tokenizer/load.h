/* Creating tokenizers from their files. The caller destroys the result. A faulty file is
 * BAD_INPUT, and a step that is not supported also has the number ENOTSUP. */
#pragma once

#include "common/base/json.h"
#include "common/tokenizer/tokenizer.h"

/* Whether a tokenizer can be made from these, which are in the order of tokenizer_file_names. */
bool tokenizer_is_among(const Mapping files[TOKENIZER_FILES]);

/* `folder` is for messages. */
Tokenizer *tokenizer_parse(const Mapping files[TOKENIZER_FILES], const char *folder, Error *error);

/* From a tokenizer.json that has no file. Takes it; NULL means that memory ran out. */
Tokenizer *tokenizer_from_json(json_t *root, Error *error);

/* From a folder, or one of a tokenizer's files. */
Tokenizer *tokenizer_load(const char *path, Error *error);

/* The one that `prepare` or nanoGPT left in a folder, or NULL. */
bool tokenizer_saved_in(Tokenizer **tokenizer, const char *folder, Error *error);

/* The one that was left beside a list of token files, or NULL. All must agree. */
bool tokenizer_beside(Tokenizer **tokenizer, const char *list, Error *error);

/* Whether one of the files can belong to a tokenizer of this kind. */
bool tokenizer_may_have(const Tokenizer *tokenizer, int file);

/* Replaces it by one that first lowers the case of a text, unless it does already. */
bool tokenizer_add_lowercase(Tokenizer **tokenizer, Error *error);
