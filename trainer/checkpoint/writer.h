/* The first rank's part in a checkpoint. It has every rank write its shards, adds the small files
 * and the manifest, and has the manager give the folder its name. So a checkpoint appears whole or
 * not at all.
 *
 * Only the training thread calls it. A failed write leaves earlier checkpoints intact, and is
 * returned by the next call that can fail. */
#pragma once

#include "trainer/checkpoint/manager.h"
#include "trainer/data_hasher.h"
#include "trainer/worker.h"

typedef struct CheckpointWriter CheckpointWriter;

/* Borrows all three. */
CheckpointWriter *writer_open(const Worker *worker, CheckpointManager *manager, DataHasher *hasher,
                              Error *error);
void writer_close(CheckpointWriter *writer);

/* Waits for the save before, and fails if that one did. */
bool writer_save(CheckpointWriter *writer, const Save *save, Error *error);

/* The step of the newest resumable checkpoint that it has written, or -1. Wait for it first. */
int64_t writer_newest(const CheckpointWriter *writer);

/* Fails if a save in the background has. With `wait`, lets one that is under way end first. */
bool writer_check(CheckpointWriter *writer, bool wait, Error *error);
