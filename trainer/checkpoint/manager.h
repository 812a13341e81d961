/* What stands under checkpoints/: which folders await a score, which is best, and which can be
 * pruned. writer.c writes the folders, and publisher.c has them scored.
 *
 * Besides the newest checkpoint.keep, it keeps the best, the last one before a divergence, whatever
 * awaits a score, and any folder with a file that we did not list, such as `keep`. Until it has
 * written a checkpoint or is told to finish, it prunes only what was kept for a score.
 *
 * Any thread may call it. It borrows the folder's name and the intervals. A failed file operation
 * is returned, and never loses a checkpoint. */
#pragma once

#include "common/checkpoint/checkpoint.h"
#include "common/run/eval_tasks.h"
#include "trainer/intervals.h"

typedef struct CheckpointManager CheckpointManager;

/* Where an attempt begins. */
typedef struct {
    int64_t resumed, good; /* steps of checkpoints, or -1 */
    int64_t edits;         /* of the validation data, as digests_edits has it */
} ResumePoint;

/* Clears what a crash left. Appends an EvalJob for each folder that is too damaged to score. */
CheckpointManager *manager_open(const char *run_folder, const Intervals *intervals,
                                ResumePoint start, Buffer *damaged, Error *error);
void manager_close(CheckpointManager *manager);

/* Is signalled when a folder starts to await a score, or may be pruned. */
int manager_event(const CheckpointManager *manager);

/* Gives a finished folder its name. */
bool manager_commit(CheckpointManager *manager, const char *written, CheckpointId id,
                    bool awaits_score, Error *error);
bool manager_prune(CheckpointManager *manager, Error *error);

/* Says that training went on well from a step's checkpoint, which may still be on its way. */
void manager_mark_good(CheckpointManager *manager, int64_t step);
/* The newest such checkpoint that is there, or -1. */
int64_t manager_good(CheckpointManager *manager);

/* Before training past an earlier end: keeps that checkpoint permanently, and removes `final`. */
bool manager_reopen(CheckpointManager *manager, Error *error);

/* Prunes, unless the run had ended before, and makes a step's checkpoint `final`. */
bool manager_finish(CheckpointManager *manager, int64_t step, Error *error);

/* A folder, and what an evaluator is to do with it. */
typedef struct {
    CheckpointId id;
    Tasks tasks;  /* none where there is no job */
    bool rescore; /* it is the former best, whose score is only to be compared */
    double age;   /* seconds since it was written */
} EvalJob;

/* The oldest work for an evaluator with these tasks, which is kept from others until it is scored
 * or ended. */
EvalJob manager_claim(CheckpointManager *manager, Tasks tasks);

/* Hands it back; or with `done`, gives up on it, as the caller has recorded. */
void manager_end_job(CheckpointManager *manager, const EvalJob *job, bool done);

/* Lower is better, NaN is no score, and of equals the earlier step wins. `basis` is a hash of how
 * the value was found. Under a new one, the former best is scored again. */
bool manager_score(CheckpointManager *manager, const EvalJob *job, double value, uint64_t basis,
                   Error *error);

/* What is still to do for the folders up to a step. */
Tasks manager_outstanding(CheckpointManager *manager, int64_t step);

/* How many folders await any of these tasks. */
int64_t manager_waiting(CheckpointManager *manager, Tasks tasks);

/* As scores_since_best. */
int64_t manager_since_best(CheckpointManager *manager, int64_t step);

/* Has a step's folder scored, unless it has been. */
void manager_request_score(CheckpointManager *manager, int64_t step);
