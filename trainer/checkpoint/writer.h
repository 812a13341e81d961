/* Writing checkpoints, one at a time: from a copy on another thread where the plan has room for
 * one, and otherwise straight from the device. */
#pragma once

#include "common/checkpoint/model_files.h"
#include "common/models/model.h"
#include "common/run/role.h"
#include "trainer/checkpoint/manager.h"
#include "trainer/data_hasher.h"

typedef struct Saver Saver;

typedef struct {
    Progress progress; /* what the device decides is filled in from there */
    bool resumable, evaluated, snapshot;
    /* Training has ended, so it needs no copy. Any other save of a skipped step is not made
     * resumable, since weights that give NaN must not push the good checkpoints out. */
    bool last;
    bool good; /* it needs no later step to vouch for it */
} Save;

/* Borrows all five. */
Saver *saver_open(const Role *role, const Model *setup, const Instance *model, Archive *archive,
                  Hasher *hasher, Error *error);
void saver_close(Saver *saver);

/* Waits for the save before, and fails if that one did. */
bool saver_save(Saver *saver, const Save *save, Error *error);

/* Holds back what the device is asked from now on until the last save has its copy. Forward and
 * backward passes leave the weights alone, so only an update need follow this. */
void saver_guard(Saver *saver);

/* The step of the newest resumable checkpoint that it has written, or -1. Wait for it first. */
int64_t saver_newest(const Saver *saver);

/* Fails if a save in the background has. With `wait`, lets one that is under way end first. */
bool saver_check(Saver *saver, bool wait, Error *error);

/* The arrays of optimizer.safetensors. */
enum { MOMENTS = 2 };
void moment_arrays(const Instance *model, TensorArray arrays[MOMENTS]);
