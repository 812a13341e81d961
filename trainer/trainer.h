/* A trainer's state, and how it gets to where its run left off. */
#pragma once

#include "trainer/batch_prefetcher.h"
#include "trainer/checkpoint/publisher.h"
#include "trainer/checkpoint/writer.h"
#include "trainer/worker.h"

typedef struct {
    Role *role;
    Team *team;
    Hasher *hasher;
    Worker worker;     /* has no device where there is nothing left to train */
    Progress progress; /* of the steps that the device has been given */
    Cadence cadence;
    int64_t resumed;  /* the step that this attempt started from, or -1 */
    int64_t settled;  /* the last step whose result has been read */
    int skipped;      /* steps in a row, up to that one */
    int64_t last_due; /* the last step for which a checkpoint was asked */
    bool owed;        /* it was skipped, so a later step must stand in */
    int64_t saved;    /* the last step for which one was begun, or that of the resume */
    bool healthy;     /* by the last result */
    Archive *archive;
    Saver *saver;
    Publisher *publisher;
    Feed *feed;
} Trainer;

/* Resumes, or else starts from model.init or from random weights, and says what it is about to do.
 * Closing is safe after a failure. */
bool trainer_open(Trainer *trainer, Role *role, Team *team, Hasher *hasher, Error *error);
void trainer_close(Trainer *trainer);

/* Gives up the devices and the other ranks, which waiting for scores does not need. */
void trainer_release(Trainer *trainer);

/* Shows the device's warning once, whenever it appears. */
void trainer_relay_warning(Trainer *trainer);
