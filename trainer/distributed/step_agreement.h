/* What comes before each step. Every rank waits a little for its own micro-batches, and then all
 * exchange reports, until each has them or one has a reason not to go on. So all ranks take a step
 * or none does, and a stop or a loader's fault on any still ends in a checkpoint.
 *
 * A lone trainer agrees with itself. */
#pragma once

#include "trainer/worker.h"

typedef struct StepAgreement StepAgreement;

/* Seconds of one rank's time. */
typedef struct {
    double elapsed, for_data;
    double for_ranks;      /* in which its passes and updates stood still */
    double host_for_ranks; /* in which only its host waited, and a GPU may have had work in hand */
} Waits;

/* Connects every rank to the loaders, and lends the worker its prefetcher. The other ranks call it
 * on COMMAND_CONNECT, which the first one's call sends. If it fails on any rank it does on all, and
 * the process group shuts down. Borrows the worker. */
StepAgreement *agreement_open(Worker *worker, const Progress *progress, Error *error);
void agreement_close(StepAgreement *agreement);

typedef enum {
    STEP_AGREED,
    STEP_CALLED_OFF, /* on every rank, with the same error */
    STEP_FAILED,     /* on this rank alone */
} StepOutcome;

/* For every rank, on COMMAND_STEP. Completes the command, and gives the worker its batches. The
 * error is STOPPED if any rank was asked to stop. */
StepOutcome agreement_reach(StepAgreement *agreement, StepCommand *command, Error *error);

/* [run.ranks]. Each report adds to them, and the caller may clear them. */
Waits *agreement_waits(StepAgreement *agreement);
