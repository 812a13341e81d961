/* A Hugging Face model folder, whether it lies on disk or arrived over a socket. */
#pragma once

#include "common/checkpoint/gpt_config.h"
#include "common/checkpoint/safetensors.h"
#include "common/tokenizer/tokenizer.h"

/* The files that we read come first. The rest only travel with a model. */
enum { MODEL_WEIGHTS, MODEL_CONFIG, MODEL_TOKENIZER, MODEL_VOCABULARY, MODEL_FILES = 8 };
extern const char *const model_file_names[MODEL_FILES];

typedef struct {
    Path name;
    Mapping files[MODEL_FILES]; /* `bytes.data` is NULL for one that is absent */
    json_t *config;
    GptShape shape;
    Tokenizer *tokenizer;   /* or NULL */
    bool foreign_tokenizer; /* it has one, of a kind that we do not read */
} Model;

/* Closing is safe after a failure, and on {0}. */
bool model_open(Model *model, const char *folder, Error *error);
void model_close(Model *model);

/* model_open for a folder that a user named: it must hold weights, and they are checked against
 * its manifest where it has one. */
bool model_open_checked(Model *model, const char *folder, Error *error);

/* Reads the configuration and tokenizer, once the caller has set `name` and `files`. */
bool model_parse(Model *model, Error *error);

/* Into the GPT's weights; if it has none yet, only checks. */
bool model_read_weights(const Model *model, const Gpt *gpt, Error *error);

/* Copies the files from this index on. */
bool model_copy_files(const Model *model, int first, const char *folder, Error *error);

/* The character tokenizer in a token file's folder, or NULL where there is none. */
bool tokenizer_beside(Tokenizer **tokenizer, const char *path, Error *error);

/* Fails if the model has a tokenizer, and `other` is a different one. NULL always fits. */
bool model_check_tokenizer(const Model *model, const Tokenizer *other, const char *other_name,
                           Error *error);
