/* The first rank's state, and how it gets to where its run left off. A Trainer borrows the role,
 * the process group and the hasher, and owns the rest. It must not be moved. */
#pragma once

#include "trainer/checkpoint/publisher.h"
#include "trainer/checkpoint/writer.h"
#include "trainer/train_metrics.h"
#include "trainer/worker.h"

typedef struct {
    Role *role;
    ProcessGroup *group;
    DataHasher *hasher;
    Worker worker;     /* has no device where there is nothing left to train */
    Progress progress; /* of the steps that the device has been given */
    Intervals intervals;
    TrainMetrics metrics;
    int64_t resume_step; /* the step that this attempt started from, or -1 */
    int64_t last_read;   /* the last step whose result has been read */
    int skips_in_a_row;  /* up to that one */
    int64_t last_due;    /* the last step for which a checkpoint was asked */
    bool checkpoint_due; /* it was skipped, so a later step must stand in */
    int64_t saved_step;  /* the last step for which one was begun, or that of the resume */
    bool healthy;        /* by the last result */
    CheckpointManager *manager;
    CheckpointWriter *writer;
    Publisher *publisher;
    StepAgreement *agreement;
} Trainer;

/* Resumes, or else starts from model.init or from random weights, and says what it is about to do.
 * Closing is safe after a failure. */
bool trainer_open(Trainer *trainer, Role *role, ProcessGroup *group, DataHasher *hasher,
                  Error *error);
void trainer_close(Trainer *trainer);

/* Gives up the devices and the other ranks, which waiting for scores does not need. */
void trainer_release(Trainer *trainer);

/* Shows the device's warning once, whenever it appears. */
void trainer_log_warning(Trainer *trainer);

/* The training loop, in loop.c. Runs to train.steps or to an early stop, and leaves a checkpoint
 * there. If it is stopped or fails on the way, it saves what is worth saving, and returns false. */
bool trainer_loop(Trainer *trainer, Error *error);

/* Tells the user where a stopped run will go on from. */
void trainer_say_stopped(const Trainer *trainer);
