/* An encoder's pass for sentences that are only to be embedded. */
#pragma once

#include "common/models/mexma.h"

typedef struct {
    Arena room;
    EncoderPass encoder;
    Workspace work;
} Embedder;

/* Destroying is safe after a failure, and on {0}. */
bool embedder_plan(Embedder *embedder, const Mexma *model, Arena *arena, Error *error);
void embedder_destroy(Embedder *embedder);

/* Runs the sentences in `encoder.batch`. Returns the last layer's output on the device: for every
 * token, or else for the first of each sentence. */
const void *embedder_run(Embedder *embedder, const Mexma *model, bool every_token);
