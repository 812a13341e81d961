/* A Hugging Face model folder, whether it lies on disk or arrived over a socket. */
#pragma once

#include "common/checkpoint/safetensors.h"
#include "common/models/model.h"
#include "common/tokenizer/tokenizer.h"

#define SHARD_INDEX_FILE "model.safetensors.index.json"
#define PICKLED_WEIGHTS_FILE "pytorch_model.bin"

/* The files that travel with a model. The first are those of each Part. */
enum {
    MODEL_WEIGHTS = PART_MODEL,
    MODEL_HEAD = PART_HEAD,
    MODEL_CONFIG,
    MODEL_GENERATION,
    MODEL_MODULES, /* this and the next four are sentence-transformers' */
    MODEL_SENTENCE_CONFIG,
    MODEL_POOLING,
    MODEL_DENSE_CONFIG,
    MODEL_DENSE_WEIGHTS,
    MODEL_TOKENIZER,
    MODEL_FILES = MODEL_TOKENIZER + TOKENIZER_FILES
};
extern const char *const model_file_names[MODEL_FILES];

typedef struct {
    Path name, folder;          /* the name is for messages */
    Mapping files[MODEL_FILES]; /* `bytes.data` is NULL for one that is absent */
    json_t *config;
    Shape shape;
    bool head_guessed; /* head.safetensors came with no word of its attention heads */

    Tokenizer *tokenizer;   /* NULL until it has been parsed, and where there is none */
    bool foreign_tokenizer; /* it has one, of a kind that we do not read */
} Model;

/* Maps the files and reads the configuration. Closing is safe after a failure, and on {0}. */
bool model_open(Model *model, const char *folder, Error *error);
void model_close(Model *model);

/* Reads the configuration, once the caller has set the names and `files`. */
bool model_parse(Model *model, Error *error);

static inline bool model_has_head(const Model *model) {
    return model->files[MODEL_HEAD].bytes.data != NULL;
}

/* Into the instance; if it has no weights yet, only checks. A head that the model lacks is left as
 * it is. */
bool model_read_weights(const Model *model, const Instance *instance, Error *error);

/* Tells models apart by their weights. Stored runs depend on it. */
bool model_fingerprint(const Model *model, uint64_t *fingerprint, Error *error);

/* Copies the files from `first` to before `end`. */
bool model_copy_files(const Model *model, int first, int end, const char *folder, Error *error);

/* Appends the list of files that a folder's index names. */
bool model_shard_names(const char *folder, Buffer *names, Error *error);

/* Says that a model has no safetensors. Returns false. */
bool model_refuse_weightless(const char *name, bool pickled, Error *error);
