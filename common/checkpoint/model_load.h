/* From what a user names, a folder or a hub id, to a model that is ready for use. */
#pragma once

#include "common/checkpoint/model_files.h"

/* model_open, with the tokenizer. */
bool model_open_whole(Model *model, const char *folder, Error *error);

/* Reads the tokenizer of a model that is open. */
bool model_parse_tokenizer(Model *model, Error *error);

/* It must hold weights, and they are checked against its manifest where it has one. */
bool model_open_named(Model *model, const char *name, Error *error);

/* tokenizer_load, or only the tokenizer of a model on the hub. */
Tokenizer *tokenizer_named(const char *name, Error *error);

/* Fails if the model has a tokenizer, and `other` is a different one. NULL always fits. */
bool model_check_tokenizer(const Model *model, const Tokenizer *other, const char *other_name,
                           Error *error);

/* Fails unless it has one of the kind that its family needs. */
bool model_require_tokenizer(const Model *model, Error *error);
