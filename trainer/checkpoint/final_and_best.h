/* A run's `final` and `best`. Each is a folder of its own, so that `cp -r` and `tar` give a model,
 * and shares its files with a checkpoint by hard links.
 *
 * One is deleted only while checkpoints/ holds the same weights, and nobody has added to it or
 * edited it. Otherwise it is moved to NAME.old-N. */
#pragma once

#include "common/checkpoint/checkpoint.h"

/* Makes it a copy of a checkpoint, unless it is one. */
bool final_or_best_place(const char *run, const char *name, CheckpointId id, Error *error);

bool final_or_best_remove(const char *run, const char *name, Error *error);
