/* BERT's stack of post-norm layers (Devlin et al., 2019), which is both MEXMA's encoder and its
 * unmasking head. */
#pragma once

#include "common/models/builder.h"

typedef struct {
    int64_t layers, heads, width, ffn;
    Activation gelu;
    double norm_epsilon, dropout, attention_dropout;
} StackShape;

typedef struct {
    Linear qkv, attention_out, up, down;
    Norm attention_norm, output_norm;
} StackLayer;

enum { STACK_TENSORS_PER_LAYER = 16 };

typedef struct {
    StackShape shape;
    uint32_t first_site; /* of its dropouts, which take three a layer */
    StackLayer *layers;
} Stack;

/* Adds the tensors PREFIX.layer.N... Destroying is safe after a failure, and on {0}. */
bool stack_create(Stack *stack, const StackShape *shape, const Builder *builder, const char *prefix,
                  uint32_t first_site, Error *error);
void stack_destroy(Stack *stack);

/* A batch's rows as a stack sees them, padding included. The arrays are on the device. */
typedef struct {
    int64_t rows, sequences, longest;
    int64_t used; /* the rows of the sequences */
    const int32_t *offsets;
    const uint64_t *keys;

    /* After its attention, the last layer goes on with only the rows that are wanted. */
    int64_t kept;
    const int32_t *keep;  /* [kept]: the row of each, or -1 for padding; NULL keeps them all */
    const int32_t *place; /* [rows]: the inverse, with -1 for the rest */
    const uint64_t *kept_keys;
} Packing;

typedef enum {
    STACK_INFER,     /* layers share their activations, and there is no dropout */
    STACK_TRAIN,     /* keeps every layer's activations */
    STACK_RECOMPUTE, /* keeps only each layer's output, and runs the layer again */
} StackMode;

typedef struct {
    void *qkv;            /* [rows, 3 width] */
    void *attended;       /* [rows, width] */
    float *log_sum_exp;   /* [heads, rows] */
    Normed attention;     /* [rows, width] */
    void *up_linear, *up; /* [rows, ffn], before and after GELU */
    Normed output;
} StackActivations;

/* Buffers that hold nothing between calls, except `d`; stacks of one width can share them. */
typedef struct {
    void *branch;
    void *d; /* the gradient of a stack's output, and after its backward pass, of its input */
    void *d_residual, *d_wide;
    float *attention_scratch;
} Workspace;

typedef struct {
    StackMode mode;
    Packing packing;
    const void *in;
    StackActivations *layers;      /* the caller's, with room for each layer */
    void *kept_attended, *kept_in; /* [kept, width] */
} StackPass;

/* Both lay out memory for as many rows as one batch has. */
void stack_pass_lay_out(StackPass *pass, const Stack *stack, Arena *arena, size_t element_size);
void workspace_lay_out(Workspace *work, Arena *arena, StackMode mode, int64_t rows,
                       const StackShape *widest, size_t element_size);

/* Returns the output, [kept, width]. `in` must outlive the backward pass. */
void *stack_forward(const Parameters *p, const Stack *stack, StackPass *pass, const Workspace *work,
                    const void *in);
void stack_backward(const Parameters *p, const Stack *stack, const StackPass *pass,
                    const Workspace *work);
