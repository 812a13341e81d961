/* What stands under checkpoints/: which folders await a score, which is best, and which can go.
 * Shared by the threads that write and publish them.
 *
 * Besides the newest checkpoint.keep, it keeps the best, the last good checkpoint, whatever awaits
 * a score, and any folder with a file that we did not list, such as `keep`. Until it has written a
 * checkpoint or is told to finish, it prunes only what was kept for a score. */
#pragma once

#include "common/checkpoint/checkpoint.h"
#include "common/run/eval_tasks.h"
#include "trainer/intervals.h"

typedef struct Archive Archive;

/* Where an attempt begins. */
typedef struct {
    int64_t resumed, good; /* steps of checkpoints, or -1 */
    int64_t edits;         /* of the validation data, as digests_edits has it */
} ArchiveStart;

/* Clears away what a crash left. Appends a Claim for each folder that is too damaged to score. */
Archive *archive_open(const char *run_folder, const Cadence *cadence, ArchiveStart start,
                      Buffer *damaged, Error *error);
void archive_close(Archive *archive);

/* Rings when a folder starts to await a score, or may be pruned. */
int archive_bell(const Archive *archive);

/* Gives a finished folder its name. */
bool archive_add(Archive *archive, const char *written, CheckpointId id, bool awaits_score,
                 Error *error);
bool archive_prune(Archive *archive, Error *error);

/* Says that training went on well from a step's checkpoint, which may still be on its way. */
void archive_mark_good(Archive *archive, int64_t step);
/* The newest such checkpoint that is there, or -1. */
int64_t archive_good(Archive *archive);

/* For a run that goes on past an earlier end: keeps that checkpoint for good, and removes `final`.
 */
bool archive_extend(Archive *archive, Error *error);

/* Prunes, unless the run had ended before, and makes a step's checkpoint `final`. */
bool archive_finish(Archive *archive, int64_t step, Error *error);

typedef struct {
    CheckpointId id;
    Tasks tasks; /* none where there is no claim */
    bool again;  /* it is the former best, whose score is only to be compared */
    double age;  /* seconds since it was written */
} Claim;

/* The oldest work for an evaluator with these tasks, which is kept from others until it is scored
 * or released. */
Claim archive_claim(Archive *archive, Tasks tasks);
void archive_release(Archive *archive, const Claim *claim);

/* Lower is better, NaN is no score, and of equals the earlier step wins. Values compare only under
 * an equal `basis`, so under a new one the former best is scored again. */
bool archive_score(Archive *archive, const Claim *claim, double value, uint64_t basis,
                   Error *error);

/* What is still to do for the folders up to a step. */
Tasks archive_outstanding(Archive *archive, int64_t step);

/* How many folders await any of these tasks. */
int64_t archive_waiting(Archive *archive, Tasks tasks);

/* Gives up on a claim's work, as the caller has recorded. */
void archive_forgo(Archive *archive, const Claim *claim);

/* As scores_stalled. */
int64_t archive_stalled(Archive *archive, int64_t step);

/* Has a step's folder scored, unless it has been. */
void archive_demand_score(Archive *archive, int64_t step);
