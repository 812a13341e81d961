/* How a sentence's embedding comes from an encoder, as sentence-transformers' files declare it.
 * Without those files it is the architecture's own pooling, over the model's whole context. */
#pragma once

#include "common/checkpoint/model_files.h"

/* One of the modules that follow the pooling. */
typedef struct {
    enum { MODULE_DENSE, MODULE_LAYER_NORM, MODULE_NORMALIZE } kind;
    int64_t in_width, width;
    double (*activation)(double); /* of a dense layer */
    bool adds_input;
    /* [width, in_width] or for a norm [width]; [width]; and what projects the input before it is
     * added. Each may be NULL, and they lie in `values`. */
    const float *weight, *bias, *projection;
    float *values;
} VectorModule;

typedef struct {
    PoolingMode modes[POOLING_MODES]; /* their vectors are joined */
    int mode_count;
    VectorModule modules[MOST_MODULES];
    int module_count;
    int64_t longest; /* tokens */
    int64_t width;   /* of an embedding, which may be only the start of the last module's vector */
    int64_t widest;  /* of any vector on the way */
    Buffer prompt;   /* goes before each sentence */
    bool skips_prompt; /* its tokens are not pooled */
} Pooling;

/* Freeing is safe after a failure, and on {0}. */
bool pooling_read(Pooling *pooling, const ModelFiles *model, Error *error);
void pooling_free(Pooling *pooling);

/* Appends the text of the model's prompt of that name: "auto" is its default, and "none" is none.
 */
bool pooling_prompt(const ModelFiles *model, const char *name, Buffer *text, Error *error);

static inline bool pools_first_only(const Pooling *pooling) {
    return pooling->mode_count == 1 && pooling->modes[0] == POOL_FIRST && !pooling->skips_prompt;
}

/* Tells the user which pooling is taken, where the model declares none. */
void pooling_print_note(const ModelFiles *model);

/* Copies the files of `base`, or where it has none, writes those that declare the first token. */
bool pooling_write(const ModelFiles *base, const TransformerConfig *encoder, const char *folder,
                   Error *error);

/* Whether a sentence_bert_config.json has text put in lower case. It may be absent. */
bool declares_lower_case(Bytes sentence_config, const char *name, bool *lower, Error *error);
