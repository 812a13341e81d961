/* Rotary position embeddings (Su et al., 2021): the angle by which each position turns each pair of
 * a head's elements, as transformers computes it. */
#pragma once

#include "common/nn/arena.h"

/* How a model's frequencies were lowered to reach past the length that it was first trained on. */
typedef enum {
    ROPE_UNSCALED,
    ROPE_LINEAR, /* all of them, by `factor` (Chen et al., 2023) */
    ROPE_LLAMA3, /* only the low ones, with a ramp that is linear in the frequency */
    ROPE_YARN,   /* likewise, with one that is linear in the pair's index (Peng et al., 2023) */
    ROPE_SCALINGS
} RopeScaling;

typedef struct {
    double theta; /* pair i has the frequency theta ^ (-2 i / head size); 0 is no RoPE */
    RopeScaling scaling;
    double factor, original_context;
    /* The ramp lies between the pairs that make this many turns in the original context. */
    double low_turns, high_turns;
    bool whole_ramp;         /* YaRN: its ends are rounded outwards to whole pairs */
    double attention_factor; /* YaRN: it multiplies q and k */
} RopeConfig;

/* Takes the table of kernels/ops.h's Rope from the arena, and fills it unless that is measuring.
 * Fails if the device does. */
bool rope_plan(const RopeConfig *config, int64_t head_size, int64_t positions, Arena *arena,
               const float **rotations, Error *error);
