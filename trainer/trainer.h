/* A trainer's state, and how it gets to where its run left off. */
#pragma once

#include "trainer/feed.h"
#include "trainer/publisher.h"
#include "trainer/saver.h"

typedef struct {
    Role *role;
    Device *device;
    Model setup;
    Instance model;
    Progress progress;
    int64_t saved; /* the step of the newest resumable checkpoint, or -1 */
    int skipped;   /* steps in a row */
    Archive *archive;
    Saver *saver;
    Publisher *publisher;
    Feed *feed;
} Trainer;

/* Resumes, or else starts from model.init or from random weights, and says what it is about to do.
 * Closing is safe after a failure. */
bool trainer_open(Trainer *trainer, Role *role, Error *error);
void trainer_close(Trainer *trainer);
