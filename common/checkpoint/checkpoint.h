/* The folders under a run's checkpoints/: step-N can be resumed, and eval-N holds only a model.
 * This finds and reads them; trainer/checkpoint/ writes and prunes them. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/path.h"

#define PROGRESS_FILE "trainer.json"
#define SNAPSHOT_FOLDER "snapshots"
/* Where a checkpoint or snapshot is written, before it has its name. */
#define WRITING_FOLDER ".writing"
#define SCORES_FILE "checkpoints/scores.json"

typedef struct {
    int64_t step;
    bool resumable;
} CheckpointId;

static inline CheckpointId resumable_at(int64_t step) {
    return (CheckpointId){.step = step, .resumable = true};
}

/* Relative to the run folder, as its links have it. */
Path checkpoint_name(CheckpointId id);
Path checkpoint_path(const char *run, CheckpointId id);

/* For qsort: by step, and a model alone before a checkpoint. */
int checkpoint_order(const void *a, const void *b);

/* Appends a CheckpointId for each folder, oldest first. */
bool checkpoint_list(const char *run, Buffer *ids, Error *error);

/* Finds the newest resumable checkpoint whose checksums hold; `step` is -1 where the run has none
 * at all. Adds a line to `notes` for each newer one, and fails if every one is damaged, or one
 * cannot be read at all. */
bool checkpoint_find(const char *run, int64_t *step, Buffer *notes, Error *error);

/* Makes another folder with the same files, less those of a resume unless `resumable`. The two
 * share their tensors, but not the files that a user might edit. */
bool checkpoint_clone(const char *from, const char *to, bool resumable, Error *error);

/* What a run is made from. Moving a file changes neither number. */
typedef struct {
    uint64_t data, init, teacher; /* fingerprints; 0 for a model that the run has none of */
} Origin;

/* The totals as they were when the epoch under way began. */
typedef struct {
    double loss_total;
    int64_t updates;
} EpochStart;

/* The training loss, as far as it tells a divergence. */
typedef struct {
    double smoothed, lowest; /* NaN before the first step */
    int64_t good;            /* the newest checkpoint that training went on well from, or -1 */
} Divergence;

/* trainer.json: with the weights and the moments, all that a resume needs. */
typedef struct {
    int64_t step, samples_seen, updates;
    double loss_scale;
    int64_t growth_tracker; /* since the loss scale last changed */
    Origin origin;
    char platform[256]; /* the build, device, precision and kernels, which decide the exact bits */
    double loss_total;  /* of the steps that made an update */
    EpochStart epoch;
    int64_t tokens; /* trained on; -1 where they were not counted */
    Divergence divergence;
} Progress;

bool progress_write(const char *folder, const Progress *progress, Error *error);
bool progress_read(const char *folder, Progress *progress, Error *error);
