/* From what a user names, a folder or a hub id, to model files that are ready for use. A hub id is
 * downloaded into the cache first. Close the files with model_files_close, also after a failure. */
#pragma once

#include "common/checkpoint/model_files.h"

/* Reads the tokenizer of a model that is open. */
bool model_parse_tokenizer(ModelFiles *model, Error *error);

/* It must hold weights, and they are checked against its manifest where it has one. An adapter gets
 * `base`, or with NULL the base that it names. */
bool model_open_named(ModelFiles *model, const char *name, const char *base, Error *error);

/* The same for the base of one of our adapters that is open already. Without its own weights, as
 * in a run's setup, the adapter only checks the base's. */
bool model_open_base(ModelFiles *adapter, const char *base, Error *error);

/* Takes a decoder that is stored as a sentence encoder as a language model, with its own head. */
bool model_reopen_as_decoder(ModelFiles *model, Error *error);

/* tokenizer_load, or only the tokenizer of a model on the hub. */
Tokenizer *tokenizer_named(const char *name, Error *error);

/* Where that finds it: the path itself, or a folder in the hub's cache. That also has the files in
 * which sentence-transformers lists a model's modules and prompts. */
bool tokenizer_folder(const char *name, Path *folder, Error *error);

/* Fails if the model has a tokenizer, and `other` is a different one. NULL always fits. */
bool model_check_tokenizer(const ModelFiles *model, const Tokenizer *other, const char *other_name,
                           Error *error);

/* Fails unless it has one of the kind that its objective needs. */
bool model_require_tokenizer(const ModelFiles *model, Error *error);
