/* The optimizer's moments in a checkpoint: optimizer.safetensors from one rank, and a file from
 * each of several. A whole tensor is stored as exp_avg.NAME and exp_avg_sq.NAME in its own shape,
 * and a piece of one as exp_avg.NAME[FIRST:END], flat. So the files do not depend on a Layout's
 * offsets, and any number of ranks can read them. */
#pragma once

#include "common/checkpoint/manifest.h"
#include "common/models/model.h"

/* What one rank holds. The shares may take in padding and frozen tensors, which are passed over. */
typedef struct {
    const Share *shares;
    size_t share_count;
    float *moments[MOMENTS]; /* packed, as the shares say */
    Device *device;          /* NULL where those are host memory */
} HeldMoments;

/* Some of the shares that a model's rank holds. */
static inline HeldMoments held_moments(const Model *model, Shares shares) {
    HeldMoments held = {.shares = shares.items,
                        .share_count = (size_t)shares.count,
                        .device = model->parameters.device};
    memcpy(held.moments, model->optimizer_state.moments, sizeof held.moments);
    return held;
}

/* Every rank must write its file, even with no share, and between them each element once. Makes the
 * folder too. */
bool optimizer_file_write(const Layout *layout, const HeldMoments *held, int rank, int ranks,
                          const char *folder, WrittenFile *written, Error *error);

/* Reads every file's header, but only the values that the shares take. Padding stays as it is.
 * Fails with BAD_INPUT unless the files have each element of the layout once, held or not. */
bool optimizer_files_read(const Layout *layout, const HeldMoments *held, const char *folder,
                          Error *error);
