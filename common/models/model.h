/* A model on a device: its transformer, its objective's layers, and all the memory that one process
 * needs for them.
 *
 * A Model owns everything but the device, which it borrows. It points into itself, so it must not
 * be moved. Creating fails with BAD_INPUT on sizes that do not fit together or into memory.
 * Destroying is safe after a failure, and on {0}. */
#pragma once

#include "common/models/architecture.h"
#include "common/nn/inference.h"
#include "common/objectives/objective.h"
#include "common/optim/optimizer.h"

/* What a model is to be used for, which decides its memory. It trains or scores, but not both. */
struct Workload {
    const Optimizer *optimizer; /* NULL unless it trains */
    const Config *settings;     /* of the loss, borrowed; NULL for an objective's plain form */
    BatchSize batch;            /* of a micro-batch, to train or to score */
    int64_t seq_len;
    int rank, ranks;      /* of those that train it together; 0 ranks are taken as 1 */
    bool shard_optimizer; /* with several */
    bool recompute, score, embed;
    /* In training and scoring, attention then stops at each `document_token`. */
    bool mask_documents;
    int64_t document_token;
    bool conversations;           /* the samples are of FORMAT_CHAT */
    int64_t prompt, continuation; /* the tokens to generate from, if any, and the most to add */
    int64_t longest_choice;       /* of the sequences of multiple choice; 0 is none */
};

static inline PassMode workload_mode(const Workload *w) {
    return w->score ? PASS_INFER : w->recompute ? PASS_RECOMPUTE : PASS_TRAIN;
}

/* That of a batch which is too large for the other. */
static inline PassMode workload_leanest_mode(const Workload *w) {
    return w->score ? PASS_INFER : PASS_RECOMPUTE;
}

/* Of a model's arena, the same on every rank. The rest is activations and other work space. */
typedef struct {
    size_t weights, gradients;
    size_t optimizer; /* with the float32 master weights that only an update reads */
} ParameterBytes;

struct Model {
    ModelConfig config;
    Layout layout;
    Transformer transformer;
    Pooler pooler; /* of an encoder */
    Parameters parameters;
    Arena arena;
    ParameterBytes bytes;

    void *objective_state; /* the objective's own layers and activations */
    int64_t eval_batch;    /* the most samples that its `eval_step` takes at once */
    StepState *state;      /* on the device */

    const Optimizer *optimizer;
    Sharding sharding;
    OptimizerState optimizer_state;
    Distribution *histograms; /* when training: of each tensor, and of its gradient */
    uint64_t *checksum;       /* when training: for ranks to compare their weights by */

    Inference generation, embedding, choices;
    Model *teacher; /* where the loss needs one: created to embed, within this model's memory */
};

/* Fails on sizes that do not fit together. */
bool model_config_check(const ModelConfig *config, Error *error);

/* Only the layout, with no device. */
bool model_describe(Model *model, const ModelConfig *config, Error *error);

/* Leaves the bytes in `arena.used`, and allocates nothing on the device. */
bool model_measure(Model *model, Device *device, const ModelConfig *config,
                   const Workload *workload, Error *error);

/* The weights start as zeros. */
bool model_create(Model *model, Device *device, const ModelConfig *config, const Workload *workload,
                  Error *error);
void model_destroy(Model *model);
