/* MEXMA (Janeiro et al., 2024): an encoder, and a head that unmasks each side of a pair with the
 * help of the other side's sentence embedding. */
#pragma once

#include "common/data/formats/samples.h"
#include "common/models/encoder.h"

enum { MAX_DENSE = 8 };

typedef struct {
    StackShape stack; /* with no layers there is no head, and the model only embeds */
    int64_t dense;    /* linear and GELU layers before the vocabulary */
    bool pooler;
    InitMethod init;
} HeadShape;

typedef struct {
    EncoderShape encoder;
    HeadShape head;
} MexmaShape;

/* Fails on a shape that cannot be built. */
bool mexma_shape_check(const MexmaShape *shape, Error *error);

typedef struct {
    MexmaShape shape;
    Layout layout;
    Encoder encoder;
    Stack head;
    Linear pooler, dense[MAX_DENSE], vocabulary;
    Parameters parameters;
} Mexma;

/* Describes the model, with no weights yet. Destroying is safe after a failure, and on {0}. */
bool mexma_create(Mexma *model, const MexmaShape *shape, Error *error);
void mexma_destroy(Mexma *model);

/* The micro-batches that a pass is planned for. Tokens count both sides, once. */
typedef struct {
    int64_t pairs;
    int64_t usual_tokens; /* up to these, training keeps every activation; beyond, it recomputes */
    int64_t most_tokens;
} PairLoad;

/* Each batch lays its activations out anew within `room`, so that they lie close together. */
typedef struct {
    bool training, always_recompute;
    Arena room;
    PairCounts counts;
    EncoderPass encoder;
    StackPass head;
    Workspace work;

    /* The encoder's kept rows are the head's: those of the masked sentences, sources first, except
     * that each first row comes from the other side's clean sentence. */
    const int32_t *first_rows;   /* [2 pairs]: where each embedding lies among them */
    const int32_t *embedding_at; /* [tokens]: the inverse, with -1 for the other rows */
    const int32_t *other_rows;   /* [tokens]: a row's own index; -1 for a first one, or padding */
    const int32_t *targets;      /* the label of each row that the head keeps */

    void *firsts, *embeddings, *d_embeddings, *d_firsts; /* [2 pairs, width] */
    void *head_in;                                       /* [tokens, width] */
    void *dense_linear[MAX_DENSE], *dense[MAX_DENSE];    /* [targets, width] */
    void *logits;
    int64_t chunk;
    float *losses; /* [targets] */
    SentenceLoss sentences;
} MexmaPass;

/* `mode` is the most that the pass may keep. Its host memory comes with the arena's own, on the
 * second run. Destroying is safe after a failure, and on {0}. */
bool mexma_pass_plan(MexmaPass *pass, const Mexma *model, Arena *arena, StackMode mode,
                     const PairLoad *load, Error *error);
void mexma_pass_destroy(MexmaPass *pass);

/* Packs a micro-batch. Pair i takes its dropout from random_at(noise, first_draw + i). */
void mexma_pass_load(MexmaPass *pass, const Mexma *model, const Samples *samples, uint64_t noise,
                     int64_t first_draw);

/* The order of StepState's terms. */
enum { TERM_SRC_MLM, TERM_TRG_MLM, TERM_CLS, TERM_KOLEO };
extern const char *const mexma_term_names[LOSS_TERMS];

typedef struct {
    double mlm, cls, koleo;
} LossWeights;

/* A term's factor in the whole loss. */
static inline double term_weight(const LossWeights *weights, int term) {
    return term == TERM_CLS     ? weights->cls
           : term == TERM_KOLEO ? weights->koleo
                                : weights->mlm / SIDES;
}

/* Runs a loaded pass. Each term is a mean over all of `whole`, of which this batch is a part; its
 * share is added to the state's sums. A training pass finds the gradient too. */
void mexma_run(const Mexma *model, MexmaPass *pass, const LossWeights *weights,
               const PairCounts *whole, StepState *state);
