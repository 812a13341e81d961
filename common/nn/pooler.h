/* From an encoder's rows to one embedding for each sentence, as in sentence-transformers (Reimers
 * and Gurevych, 2019): a pooling, and then its modules. Ownership and failure are as in layers.h.
 */
#pragma once

#include "common/nn/batch.h"
#include "common/nn/layers.h"

typedef struct {
    enum { MODULE_DENSE, MODULE_LAYER_NORM, MODULE_NORMALIZE } kind;
    Part part;       /* the file of its weights, if it has any */
    char folder[16]; /* of that file */
    int64_t width;   /* of its output */
    /* For a dense layer. One that adds its input projects that first, if their widths differ. */
    bool bias, activates, adds_input;
    Pointwise activation;
} ModuleConfig;

typedef struct {
    PoolingMode modes[POOLING_MODES]; /* their vectors are joined; a language model has none */
    int mode_count;
    ModuleConfig modules[MOST_MODULES];
    int module_count;
    int64_t longest;   /* the tokens of a sentence */
    int64_t truncate;  /* above 0, users get only that many of an embedding's values */
    bool skips_prompt; /* a prompt's tokens are not pooled */
} PoolingConfig;

/* Of the vector that module `index` takes; past the last, of the embedding. */
static inline int64_t module_input_width(const PoolingConfig *c, int64_t encoder_width, int index) {
    return index > 0 ? c->modules[index - 1].width : c->mode_count * encoder_width;
}

static inline bool pooling_has_part(const PoolingConfig *c, Part part) {
    for (int i = 0; i < c->module_count; i++)
        if (c->modules[i].kind != MODULE_NORMALIZE && c->modules[i].part == part) return true;
    return false;
}

static inline bool pooling_is_plain(const PoolingConfig *c) {
    return c->mode_count == 1 && c->module_count == 0;
}

typedef struct {
    PoolingConfig config;
    int64_t in_width, width; /* of a row, and of an embedding */
    struct {
        Linear dense, projection;
        Norm norm;
    } modules[MOST_MODULES];
} Pooler;

/* Adds the modules' tensors to the layout, which may be NULL without modules. */
Pooler pooler_create(const PoolingConfig *config, int64_t encoder_width, Layout *layout);

typedef struct {
    int64_t sentences;
    const int32_t *offsets, *skips; /* among the encoder's output rows, as in PoolRows */
    const void *in;

    void *values[1 + MOST_MODULES]; /* the pooled vectors, and then each module's output */
    void *linear[MOST_MODULES];     /* a dense layer's output, before its activation */
    NormActivations norms[MOST_MODULES];
    void *d[2];
} PoolerActivations;

/* What pooler_packing takes of a batch. */
enum { POOLER_ROW_MAPS = 7 };

/* Leaves what pooler_packing has set. */
void pooler_plan(PoolerActivations *a, const Pooler *pooler, Arena *arena, int64_t sentences,
                 bool training);

/* Whether only one row of each sentence is needed, so that the last block computes no others. */
bool pools_one_row(const Pooler *pooler);

/* Describes a whole batch, whose sequences from `first` on are to be pooled. The rows before those
 * all stay. The pooled ones are `groups` runs of equal length, and `prompts` has the tokens of each
 * run's prompt. */
Packing pooler_packing(const Pooler *pooler, PoolerActivations *a, Batch *batch, int64_t first,
                       const int64_t *prompts, int groups);

/* One of the poolings alone, into `out`, [sentences, in_width]. */
PoolRows pooling_of(const Pooler *pooler, const PoolerActivations *a, int index, const void *in,
                    void *out);

/* From the encoder's output to the embeddings, [sentences, width]. */
void *pooler_forward(const Parameters *p, const Pooler *pooler, PoolerActivations *a,
                     const void *in);

/* Adds to `d_in`, the gradient of the encoder's output. It overwrites `d_out`. */
void pooler_backward(const Parameters *p, const Pooler *pooler, const PoolerActivations *a,
                     void *d_out, void *d_in);
