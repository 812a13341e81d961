/* The one transformer. GPT-2, BERT, XLM-R and MEXMA's head are configurations of it.
 *
 * A Transformer is the layers, and names their parameters. A TransformerPass is the activations of
 * one batch at a time; several passes may share a transformer. transformer.c has the arithmetic,
 * and transformer_plan.c creates both. The layout and the arena own all their memory. Only creating
 * can fail, since a device remembers its own failures for device_finish. */
#pragma once

#include "common/nn/attention.h"
#include "common/nn/mlp.h"

/* The modules of a block, as a Hugging Face checkpoint names them. */
typedef struct {
    const char *qkv[4]; /* one fused layer or three, and then NULL */
    const char *attention_out, *attention_norm, *up, *down, *mlp_norm;
    WeightLayout weights;
} BlockNames;

typedef struct {
    const char *tokens, *positions, *token_types; /* NULL for an embedding that it lacks */
    const char *norm;   /* the one outside the blocks: last if pre-norm, and first if post-norm */
    const char *blocks; /* what precedes a block's number */
    const BlockNames *block;
    const char *lm_head; /* NULL for an encoder */
} TensorNames;

typedef enum { PRE_NORM, POST_NORM } NormPosition;

typedef struct {
    const TensorNames *names;
    NormPosition norm;
    bool causal;
    int64_t layers, heads, width, ffn;
    int64_t vocab, token_types;
    int64_t context, first_position; /* the table of positions has a row for each of both */
    Activation activation;
    bool bias;
    bool untied; /* the head has weights of its own, rather than the embedding's */
    double norm_epsilon;
    double embedding_dropout, residual_dropout, attention_dropout;
    InitMethod init;
    double init_std;
    bool scaled_init; /* projections into the residual stream start at 1 / sqrt(2 layers) of that */
} TransformerConfig;

/* Fails with BAD_INPUT unless the heads, which `heads_key` sets, suit the width. */
bool transformer_check(const TransformerConfig *config, const char *heads_key, Error *error);

typedef struct {
    Norm attention_norm, mlp_norm;
    SelfAttention attention;
    Mlp mlp;
} Block;

typedef struct {
    TransformerConfig config;
    Part part;
    const Tensor *tokens, *positions, *token_types; /* NULL where the config names none */
    Norm norm;
    Block *blocks;
    Linear lm_head; /* as wide as the padded table of `tokens`, which it may be tied to */
} Transformer;

/* Adds its tensors to the layout, and takes only host memory from the arena. */
bool transformer_create(Transformer *t, const TransformerConfig *config, Part part, Layout *layout,
                        Arena *arena, Error *error);

typedef enum {
    PASS_INFER,     /* the blocks share their activations, and there is no dropout */
    PASS_GENERATE,  /* the same for one sequence, but each block keeps its keys and values */
    PASS_TRAIN,     /* keeps every block's activations */
    PASS_RECOMPUTE, /* keeps one tensor for each block, and runs the block again going back */
} PassMode;

static inline bool pass_trains(PassMode mode) {
    return mode == PASS_TRAIN || mode == PASS_RECOMPUTE;
}

typedef struct {
    NormActivations attention_norm, mlp_norm;
    AttentionActivations attention;
    MlpActivations mlp;
} BlockActivations;

typedef struct {
    /* The caller sets these: the packing for each batch, and the others before it is planned. */
    PassMode mode;
    Packing packing;
    Workspace work;

    NormActivations norm;
    BlockActivations *blocks;
    void *selected_residual; /* [outputs, width] */
} TransformerPass;

/* Creates a pass for batches of up to this many tokens, with a workspace of its own. With
 * `selects`, their packings may keep only some rows. */
bool pass_create(TransformerPass *pass, const Transformer *t, Arena *arena, PassMode mode,
                 int64_t tokens, bool selects, Error *error);

/* The two halves of pass_create's plan, for a caller that lays a pass out anew for each batch, or
 * shares the widest transformer's workspace. Neither allocates, so `blocks` must be there. */
Workspace workspace_plan(const TransformerConfig *config, Arena *arena, PassMode mode,
                         int64_t rows);
void pass_plan(TransformerPass *pass, const Transformer *t, Arena *arena, bool selects);

/* Runs the packing, whose batch has been sent, and returns the output, [outputs, width]. `in` is
 * [rows, width] for a post-norm transformer without embeddings, and otherwise NULL. */
void *transformer_forward(const Parameters *p, const Transformer *t, TransformerPass *pass,
                          const void *in);

/* From the output's gradient in `pass->work.d` to every parameter's; without embeddings, it leaves
 * the input's there. It adds to the gradient of `tokens` where a tied lm_head has begun that. */
void transformer_backward(const Parameters *p, const Transformer *t, TransformerPass *pass);
