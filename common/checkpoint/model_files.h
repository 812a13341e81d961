/* A Hugging Face model folder, whether it lies on disk or arrived over a socket. A ModelFiles owns
 * its mappings, its JSON and its tokenizer. Whatever is wrong with a file is BAD_INPUT, with a
 * message that names it.
 *
 * The folder may be a LoRA adapter's, whose frozen weights are then those of its base. */
#pragma once

#include "common/checkpoint/weight_files.h"
#include "common/models/model.h"
#include "common/tokenizer/tokenizer.h"

#define PICKLED_WEIGHTS_FILE "pytorch_model.bin"

/* The files that travel with a model. The first are those of each Part. */
enum {
    MODEL_WEIGHTS = PART_MODEL,
    MODEL_HEAD = PART_HEAD,
    MODEL_ADAPTER = PART_ADAPTER,
    MODEL_CONFIG = PARTS,
    MODEL_ADAPTER_CONFIG,
    MODEL_BASE_CONFIG, /* see adapter.h */
    MODEL_GENERATION,
    MODEL_MODULES, /* from here to the tokenizer's, they are sentence-transformers' */
    MODEL_SENTENCE_CONFIG,
    MODEL_SENTENCE_MODEL_CONFIG,
    MODEL_POOLING,
    MODEL_MODULE_CONFIGS, /* in the order of PART_MODULES */
    MODEL_TOKENIZER = MODEL_MODULE_CONFIGS + PARTS - PART_MODULES,
    MODEL_FILES = MODEL_TOKENIZER + TOKENIZER_FILES
};
extern const char *const model_file_names[MODEL_FILES];

typedef struct ModelFiles {
    Path name, folder;          /* the name is for messages */
    Path source;                /* the hub id or absolute path by which it was opened, if known */
    struct ModelFiles *base;    /* an adapter's, once that has been attached; else NULL */
    Mapping files[MODEL_FILES]; /* `bytes.data` is NULL for one that is absent */
    /* Those of one of our checkpoints, where they are being sent or have been. Otherwise there are
     * none here, and a folder's index is followed when its weights are read. */
    Mapping *shards;
    int shard_count;
    json_t *json; /* config.json */
    ModelConfig config;
    bool head_guessed; /* head.safetensors came with no word of its attention heads */

    Tokenizer *tokenizer;   /* NULL until it has been parsed, and where there is none */
    bool foreign_tokenizer; /* it has one, with a step that is not supported, */
    Error foreign_cause;    /* which this names */

    /* The user's choices for an encoder, in place of those in its files; or NULL. */
    const char *pooling_name, *prompt_name;
} ModelFiles;

/* Whether a folder has the configuration of an adapter, and whether it has that or a model's. */
bool folder_is_adapter(const char *folder);
bool folder_is_model(const char *folder);

/* Maps the files and reads the configuration. Closing is safe after a failure, and on {0}. */
bool model_files_open(ModelFiles *model, const char *folder, Error *error);
void model_files_close(ModelFiles *model);

/* The same, but an adapter gets the base in that folder. */
bool model_files_open_over(ModelFiles *model, const char *folder, const char *base, Error *error);

/* The steps of that, before model_files_parse. An adapter that is not ours takes from its base
 * whatever it lacks. */
bool model_files_map(ModelFiles *model, const char *folder, Error *error);
bool model_files_attach(ModelFiles *model, const char *base, Error *error);

/* Makes room for `count` shards, which the caller then sets. */
bool model_files_add_shards(ModelFiles *model, int count, Error *error);

static inline Label model_shard_name(const ModelFiles *model, int shard) {
    return shard_name(MODEL_STEM, shard, model->shard_count);
}

/* Reads the configuration, once the caller has set the names and `files`. */
bool model_files_parse(ModelFiles *model, Error *error);

/* For messages. */
static inline Path model_file_name(const ModelFiles *model, int file) {
    return path_join(model->name.text, model_file_names[file]);
}

static inline bool model_is_adapter(const ModelFiles *model) {
    return model->files[MODEL_ADAPTER_CONFIG].bytes.data != NULL;
}

/* The model that holds the weights of PART_MODEL. */
static inline const ModelFiles *model_or_base(const ModelFiles *model) {
    return model->base ? model->base : model;
}

static inline bool model_has_head(const ModelFiles *model) {
    return model->files[MODEL_HEAD].bytes.data != NULL;
}

static inline bool model_declares_modules(const ModelFiles *model) {
    return model->files[MODEL_MODULES].bytes.data != NULL;
}

/* Adds the files of a part to the set. Only PART_MODEL and the modules' must be there. */
bool model_open_part(const ModelFiles *model, Part part, TensorSet *set, Error *error);

/* Unties the head where the weights have one that differs from the embedding, as transformers
 * does whatever config.json says. */
bool model_resolve_tying(ModelFiles *model, Error *error);

/* Into the model; if that has no device, only checks. A part that is not stored stays as it is. */
bool model_read_weights(const ModelFiles *stored, const Model *model, Error *error);

/* Writes a part's weights into a folder, if it has that part. */
bool model_convert_weights(const ModelFiles *stored, const Layout *layout, Part part,
                           Conversion conversion, const char *folder, Error *error);

/* Tells models apart by their weights, less the modules'. Stored runs depend on it. */
bool model_fingerprint(const ModelFiles *model, uint64_t *fingerprint, Error *error);

/* Copies the files from `first` to before `end`. */
bool model_copy_files(const ModelFiles *model, int first, int end, const char *folder,
                      Error *error);

/* Appends the list of files that a folder's index names. */
bool model_shard_names(const char *folder, Buffer *names, Error *error);

/* Appends the name of the index, and of its shards as far as that can be read. */
void model_list_sharded_files(const char *folder, Buffer *names);

/* Says that a model has no safetensors. Returns false. */
bool model_refuse_weightless(const char *name, bool pickled, Error *error);

/* Puts the error in the words of an adapter that does not fit its base. Returns false. */
bool adapter_refuse_base(const ModelFiles *adapter, Error *error);
