/* A model of either family, with all the device memory that one process needs for it. */
#pragma once

#include "common/models/embedder.h"
#include "common/models/gpt.h"

typedef enum { FAMILY_GPT, FAMILY_MEXMA } Family;

typedef struct {
    Family family;
    union {
        GptShape gpt;
        MexmaShape mexma;
    };
} Shape;

static inline int64_t shape_vocab(const Shape *s) {
    return s->family == FAMILY_GPT ? s->gpt.vocab : s->mexma.encoder.vocab;
}

static inline int64_t shape_context(const Shape *s) {
    return s->family == FAMILY_GPT ? s->gpt.context : s->mexma.encoder.context;
}

/* What it is for. */
typedef struct {
    int64_t train_sequences; /* in a micro-batch; with none, it does not train */
    int64_t seq_len;
    bool recompute, muon, score;
    bool generate;  /* GPT */
    bool embed;     /* MEXMA */
    PairLoad pairs; /* MEXMA's micro-batches, to train or to score */
} Purpose;

/* It points into itself, so it must not be moved. */
typedef struct {
    Family family;
    const Layout *layout;
    Parameters *parameters;
    Arena arena;
    float *first_moments, *second_moments; /* Muon keeps its momenta in the first */
    void *muon_scratch;                    /* NULL under AdamW alone */
    StepState *state;
    Distribution *distributions; /* when training, room for two of each tensor */
    union {
        struct {
            Gpt gpt;
            GptPass train, score, generate;
        };
        struct {
            Mexma mexma;
            MexmaPass pairs;
            Embedder embedder;
        };
    };
} Instance;

/* Only the layout, with no device. Destroying is safe after a failure, and on {0}. */
bool instance_describe(Instance *instance, const Shape *shape, Error *error);

/* Leaves the size in `arena.used`, and allocates nothing on the device. */
bool instance_measure(Instance *instance, Device *device, const Shape *shape,
                      const Purpose *purpose, Error *error);

/* The weights start as zeros. */
bool instance_create(Instance *instance, Device *device, const Shape *shape, const Purpose *purpose,
                     Error *error);
void instance_destroy(Instance *instance);
