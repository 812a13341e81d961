/* The XLM-RoBERTa encoder (Conneau et al., 2020). BERT differs only in where positions start. */
#pragma once

#include "common/models/stack.h"
#include "common/nn/batch.h"

typedef struct {
    StackShape stack;
    int64_t vocab, types;
    int64_t context, first_position; /* the table has a row for each of both */
    double deviation;                /* of initial weights */
} EncoderShape;

typedef struct {
    const Tensor *words, *positions, *types;
    Norm norm;
    Stack stack;
} Encoder;

static inline int encoder_tensors(const EncoderShape *shape) {
    return 5 + STACK_TENSORS_PER_LAYER * (int)shape->stack.layers;
}

/* Destroying is safe after a failure, and on {0}. */
bool encoder_create(Encoder *encoder, const EncoderShape *shape, Layout *layout, Error *error);
void encoder_destroy(Encoder *encoder);

typedef struct {
    Batch batch;
    Normed embedded;
    StackPass stack;
} EncoderPass;

/* The host's part of a pass. With a batch of `max_rows`, there is room for a map of kept rows, and
 * for `extra` bytes more. */
bool encoder_pass_plan(EncoderPass *pass, const Encoder *encoder, const Device *device,
                       Arena *arena, int64_t max_rows, int64_t max_sequences, size_t extra,
                       Error *error);
void encoder_pass_destroy(EncoderPass *pass);

/* The device's part, for the rows that `pass->stack.packing` counts. */
void encoder_pass_lay_out(EncoderPass *pass, const Encoder *encoder, Arena *arena,
                          size_t element_size);

/* A staged map with an entry for each of `count` rows and for their padding, all of them -1. */
int32_t *row_map_take(Batch *batch, int64_t count);

/* Describes the first `sequences` of a filled batch. `keep` is such a map, and lists the rows whose
 * output is wanted; NULL is all. */
Packing packing_of(Batch *batch, int64_t sequences, const int32_t *keep, int64_t kept);
/* What both may add to the staging, for this many padded rows. */
size_t packing_bytes(int64_t rows);

/* Sends the batch, and returns the last layer's output for the kept rows. */
void *encoder_forward(const Parameters *p, const Encoder *encoder, EncoderPass *pass,
                      const Workspace *work);

/* From the gradient of that output, in `work->d`. It adds to the word table's gradient, which the
 * caller's tied layer must have begun. */
void encoder_backward(const Parameters *p, const Encoder *encoder, const EncoderPass *pass,
                      const Workspace *work);
