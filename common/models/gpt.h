/* GPT-2 (Radford et al., 2019): pre-norm blocks, learned positions, tied embeddings. */
#pragma once

#include "common/nn/batch.h"
#include "common/nn/layers.h"

typedef struct {
    int64_t layers, heads, width, ffn, vocab, context;
    Activation gelu;
    double norm_epsilon, embedding_dropout, residual_dropout, attention_dropout;
    bool unbiased; /* the biases stay zero, and are stored only for transformers' sake */
} GptShape;

/* Fails on a shape that cannot be built. */
bool gpt_shape_check(const GptShape *shape, Error *error);

typedef enum {
    GPT_TRAIN,     /* keeps every block's activations, and applies dropout */
    GPT_RECOMPUTE, /* the same, but keeps only each block's input, and runs the block again */
    GPT_SCORE,     /* blocks share their activations */
    GPT_GENERATE,  /* the same, but each block keeps its keys and values; one sequence */
} GptMode;

typedef struct {
    Norm norm_1, norm_2;
    Linear qkv, attention_out, up, down;
} GptBlock;

typedef struct {
    GptShape shape;
    Layout layout;
    const Tensor *tokens, *positions;
    GptBlock *blocks;
    Norm final_norm;
    Linear head;
    Parameters parameters;
} Gpt;

/* Describes the model, with no weights yet. Destroying is safe after a failure, and on {0}. */
bool gpt_create(Gpt *gpt, const GptShape *shape, Error *error);
void gpt_destroy(Gpt *gpt);

typedef struct {
    Normed norm_1, norm_2; /* [rows, width] */
    void *qkv;             /* [rows, 3 width] */
    void *attended;        /* [rows, width] */
    float *log_sum_exp;    /* [heads, rows] */
    void *up_linear, *up;  /* [rows, ffn], before and after GELU */
} GptBlockActivations;

/* The memory for passes over one batch at a time. */
typedef struct {
    GptMode mode;
    Batch batch;
    GptBlockActivations *blocks;
    Normed final;
    void *branch; /* what a sub-layer adds to the stream; under dropout, its gradient too */
    void *logits;
    float *losses; /* [rows] */
    int64_t chunk;
    void *d_residual, *d_narrow, *d_wide;
    float *attention_scratch;
} GptPass;

static inline bool gpt_trains(GptMode mode) {
    return mode == GPT_TRAIN || mode == GPT_RECOMPUTE;
}

/* Lays a pass out in the arena. Its host memory comes with the arena's own, on the second run. */
bool gpt_pass_plan(GptPass *pass, const Gpt *gpt, Arena *arena, GptMode mode, int64_t sequences,
                   int64_t length, Error *error);
void gpt_pass_destroy(GptPass *pass);

/* Runs `pass->batch`, once it is sent, as far as `pass->final.out`. When generating, a batch of one
 * token at a position above 0 continues the sequence that the pass holds. */
void gpt_forward(const Gpt *gpt, GptPass *pass);

/* After gpt_forward: each row's loss, into `pass->losses`. */
void gpt_score(const Gpt *gpt, GptPass *pass);

/* After gpt_forward: adds `weight` x the rows' losses to the state, and finds their gradient. */
void gpt_backward(const Gpt *gpt, GptPass *pass, double weight, StepState *state);

/* After gpt_forward: the last row's logits, into `pass->logits`. */
void gpt_predict(const Gpt *gpt, GptPass *pass);
