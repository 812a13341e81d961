/* The run folder: locking it, and making it ready for the processes. Whatever fails or is killed
 * here leaves a folder that the same command can go on from. */
#pragma once

#include "pipelines/plan/checks.h"

/* Takes the lock that marks a live run, unless `*lock` is one already, and completes what a killed
 * command left half done. Without `create`, a folder that has never had a run is left untouched. */
bool run_dir_lock(const char *run, bool create, int *lock, Error *error);

/* Waits until the roles of an earlier attempt are gone: those whose names start so, or with
 * `others` the rest. */
bool run_dir_await_roles(const char *run, const char *prefix, bool others, Error *error);

/* Writes the plan with the settings, and makes the folders that roles need. */
bool run_dir_describe(const Config *config, Plan *plan, Error *error);

/* Sets an earlier run aside if asked to, then describes this one. */
bool run_dir_set_up(Checks *checks, Error *error);
