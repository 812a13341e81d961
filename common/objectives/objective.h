/* The table of objectives. An objective says which data a model trains on, computes the loss and
 * its gradient, and owns the loop over a step's micro-batches. The trainer logs its terms by name,
 * and the evaluator reports them on held-out data.
 *
 * To add one, make a folder here that defines an Objective, and list it in objective.c. Its name
 * becomes a choice of train.objective. It may use no library, since `millrace selftest` links it.
 * The model's arena owns whatever it allocates. */
#pragma once

#include "common/base/number.h"
#include "common/config/config.h"
#include "common/data/formats/samples.h"
#include "common/models/model_config.h"

typedef struct Model Model;
typedef struct Workload Workload;

/* A loss is a weighted sum of up to LOSS_TERMS means. This is what some samples add to them. */
typedef struct {
    int64_t tokens;            /* for throughput */
    int64_t items[LOSS_TERMS]; /* what each mean is over, such as targets or pairs */
} LossCounts;

/* What one item of each term is multiplied by in that term's mean, and in the whole loss. */
typedef struct {
    double in_term[LOSS_TERMS], in_loss[LOSS_TERMS];
} LossScales;

/* One rank's share of a training step. */
typedef struct {
    const Config *config;
    const Samples *batches; /* [train.accumulate] */
    int64_t first_sample;   /* the index in the run of the first batch's first sample */
    LossCounts counts;      /* of all ranks, so a target weighs the same however a step is split */
    int64_t rank;
    /* For step_goes_on, step_begin_backward and step_all_gather; each may be NULL. */
    bool (*goes_on)(void *listener);
    void (*before_backward)(void *listener, int64_t pass);
    void (*all_gather)(void *listener, void *memory, size_t bytes_per_rank);
    void *listener;
} Step;

/* Losses that are added up over an evaluation. Starts as {0}. */
typedef struct {
    LossCounts counts;
    double sums[LOSS_TERMS];
    const void *embeddings; /* of the last batch, on the device: [SIDES, pairs, width]; or NULL */
    int64_t width;
} LossTotals;

/* The first dimension of a stored tensor, or 0 if there is none of that name. */
typedef int64_t TensorRows(const void *file, const char *name);

/* For an objective with layers of its own. */
typedef struct {
    const char *key;           /* the object in config.json that describes them */
    const ConfigField *fields; /* of that object */
    HeadConfig (*defaults)(const TransformerConfig *model);
    /* Changes those defaults to what a head.safetensors shows. Fails with BAD_INPUT. */
    bool (*infer)(HeadConfig *head, TensorRows *rows, const void *file, Error *error);
} ObjectiveHead;

typedef struct Objective {
    const char *name;
    const char *title;                  /* of a model that it trains, if not the architecture's */
    DataFormatId data;                  /* one that takes running text takes conversations too */
    const char *term_names[LOSS_TERMS]; /* as metrics, each NAME_loss; or NULL */
    /* A term that is computed and reported only if it has weight, and its own settings; or {0}. */
    struct {
        int term;
        const char *weight_key, *keys;
    } optional;
    const char *keys;          /* the list of settings that not every objective takes */
    bool perplexity;           /* the loss is a token's, so its exponential is reported */
    bool is_encoder;           /* it trains sentence encoders, not language models */
    bool no_attention_dropout; /* unless model.attention_dropout asks for it */
    bool masks;                /* it needs pairs with some of their tokens masked */
    PairExtra extra;           /* that it needs, or for hard negatives can take */
    const ObjectiveHead *head; /* or NULL */

    /* Sets `objective_state`, and adds the head's tensors to the layout. */
    bool (*create)(Model *model, Error *error);
    /* Takes memory to train or to score, and may change `eval_batch`. Runs twice: see arena.h. */
    bool (*plan)(Model *model, const Workload *workload, Error *error);

    /* Each term's factor in the loss. */
    void (*loss_weights)(const Config *config, double weights[LOSS_TERMS]);
    /* Adds a micro-batch to the counts. */
    void (*count_items)(const Samples *samples, LossCounts *counts);

    /* Queues the passes, without waiting for the device. Before each backward pass it calls
     * step_begin_backward, and returns false if that does. The first must write every gradient,
     * the tokens' too (see transformer_backward). Each scales its items' gradients by
     * step_loss_scales and by the state's `loss_scale`, and adds their losses through
     * step_add_loss. */
    bool (*train_step)(Model *model, const Step *step);
    /* Adds the terms of up to `eval_batch` samples to the sums. Fails if the device does. */
    bool (*eval_step)(Model *model, const Samples *samples, LossTotals *totals, Error *error);
} Objective;

/* The `keys` of every objective that trains encoders. */
#define ENCODER_KEYS "data.src_prompt\ndata.trg_prompt\nmodel.pooling\nloss.input\n"

/* The `loss_weights` of a loss that has no terms to weigh. */
void one_term_weights(const Config *config, double weights[LOSS_TERMS]);

/* Ended by NULL. */
extern const Objective *const objectives[];

/* That of train.objective, or under auto the architecture's own. */
const Objective *config_objective(const Config *config);

/* What the run's samples are. */
DataFormatId config_format_id(const Config *config);

/* What follows the sides of each of the run's pairs. */
PairExtra config_pair_extra(const Config *config);

/* Gives a model that objective. What only another one uses, such as its head, is dropped. */
void objective_apply(ModelConfig *model, const Config *config);

/* The choices of train.objective, between spaces. */
Label objective_choices(void);

/* Makes a decoder that is stored as a sentence encoder one. */
void objective_assume_encoder(ModelConfig *model);

/* A term's name as a metric; NULL for one that is not reported. */
const char *objective_term_name(const Objective *objective, const Config *config, int term);

/* Call it between passes. False means that the step is to be abandoned. */
bool step_goes_on(const Step *step);

/* The same before each of the step's backward passes, which it counts from 0. */
bool step_begin_backward(Model *model, const Step *step, int64_t pass);

/* Fills in the other ranks' shares of some device memory, before the first backward pass. */
void step_all_gather(const Step *step, void *memory, size_t bytes_per_rank);

/* From the objective's `loss_weights` and the step's counts. */
LossScales step_loss_scales(const Model *model, const Step *step);

/* Adds the losses of a term's items, which are on the device, to that term and to the whole. */
void step_add_loss(const Model *model, const LossScales *scales, int term, const float *losses,
                   int64_t count);

/* A sample's dropout key: a pure function of the seed and its index in the run. */
uint64_t step_dropout_key(const Step *step, int64_t batch, int64_t sample);

/* For an `eval_step` whose pass adds its losses through step_add_loss: call the first before the
 * pass, which takes its scales. The second waits for the device, and adds them to the totals. */
LossScales eval_begin(const Model *model);
bool eval_finish(const Model *model, LossTotals *totals, Error *error);

/* Counts and scores samples. */
bool objective_evaluate(Model *model, const Samples *samples, LossTotals *totals, Error *error);

/* For an evaluation: one term's mean, which is 0 over no values, and the weighted sum of all. */
double loss_term(const LossTotals *totals, int term);
double weighted_loss(const Objective *objective, const Config *config, const LossTotals *totals);

static inline bool model_lacks_head(const ModelConfig *config) {
    return config->objective->head && config->head.transformer.width == 0;
}

/* False for a model that lacks its objective's head or teacher. It can still do inference. */
static inline bool model_has_loss(const ModelConfig *config) {
    return !model_lacks_head(config) &&
           (config->objective->extra != EXTRA_TEACHER || config->teacher);
}

const char *model_title(const ModelConfig *config);
