/* What stands under checkpoints/: which folders await a score, which is best, and which can go.
 * Shared by the threads that write and publish them. */
#pragma once

#include "common/checkpoint/checkpoint.h"
#include "common/run/tasks.h"
#include "trainer/cadence.h"

typedef struct Archive Archive;

/* Clears away what a crash left, for a run that goes on after `resumed` (-1 for a new one). */
Archive *archive_open(const char *run_folder, const Cadence *cadence, int64_t resumed,
                      Error *error);
void archive_close(Archive *archive);

/* Rings when a folder starts to await a score. */
int archive_bell(const Archive *archive);

/* Gives a finished folder its name, and only then prunes. */
bool archive_add(Archive *archive, const char *written, CheckpointId id, bool awaits_score,
                 Error *error);

typedef struct {
    CheckpointId id;
    Tasks tasks;     /* none where there is no claim */
    int64_t skipped; /* the folders that were passed over since the last claim */
    double age;      /* seconds since it was written */
} Claim;

/* Chooses what an evaluator with these tasks does next, and keeps it from others and from pruning
 * until it is scored or released. Under early stopping, nothing is passed over. */
Claim archive_claim(Archive *archive, Tasks tasks);
void archive_release(Archive *archive, const Claim *claim);

/* Lower is better, and NaN is no score. Values compare only under an equal `basis`, so a new one
 * starts the contest again. */
bool archive_score(Archive *archive, const Claim *claim, double value, uint64_t basis,
                   Error *error);

/* What is still to do for the folders up to a step. */
Tasks archive_outstanding(Archive *archive, int64_t step);

/* As scores_stalled. */
int64_t archive_stalled(Archive *archive, int64_t step);

/* Has a step's folder scored, unless it has been. */
void archive_demand_score(Archive *archive, int64_t step);
