/* Writes checkpoints, one at a time: from a copy on another thread where the plan has room for one,
 * and otherwise straight from the device. Files go to checkpoints/.writing, and the manager gives
 * the whole folder its name once they are on disk.
 *
 * Only the training thread calls it. A failed write leaves earlier checkpoints intact, and is
 * returned by the next call that can fail. */
#pragma once

#include "common/checkpoint/model_files.h"
#include "common/models/model.h"
#include "common/run/role.h"
#include "trainer/checkpoint/manager.h"
#include "trainer/data_hasher.h"

typedef struct CheckpointWriter CheckpointWriter;

typedef struct {
    Progress progress; /* what the device decides is filled in from there */
    bool resumable, needs_eval, snapshot;
    /* Training has ended, so it needs no copy. Any other save of a skipped step is not made
     * resumable, since weights that give NaN must not push the good checkpoints out. */
    bool is_final;
    bool known_good; /* it needs no later step to vouch for it */
} Save;

/* Borrows all five. */
CheckpointWriter *writer_open(const Role *role, const ModelFiles *setup, const Model *model,
                              CheckpointManager *manager, DataHasher *hasher, Error *error);
void writer_close(CheckpointWriter *writer);

/* Waits for the save before, and fails if that one did. */
bool writer_save(CheckpointWriter *writer, const Save *save, Error *error);

/* Holds back what the device is asked from now on until the last save has its copy. Forward and
 * backward passes leave the weights alone, so only an update need follow this. */
void writer_await_copy(CheckpointWriter *writer);

/* The step of the newest resumable checkpoint that it has written, or -1. Wait for it first. */
int64_t writer_newest(const CheckpointWriter *writer);

/* Fails if a save in the background has. With `wait`, lets one that is under way end first. */
bool writer_check(CheckpointWriter *writer, bool wait, Error *error);
