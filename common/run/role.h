/* What every process of a run does first and last. A role is a loader, the trainer, an evaluator or
 * the logger. role_main owns the Role, and lends it to the body. */
#pragma once

#include "common/metrics/metrics.h"
#include "common/run/plan.h"
#include "common/run/routes.h"

typedef struct {
    RoleKind kind;
    const char *name;
    const char *folder; /* pinned, so that nothing is written to a successor at the same path */
    int64_t instance;
    Config config;
    Plan plan;
    Network network;
    Metrics *metrics; /* NULL in the logger, and in ranks after the first */
    int lock;
} Role;

/* Seconds for which a process that has done its work waits for the logger. */
#define LOGGER_PATIENCE 60.0

typedef bool RoleBody(Role *role, Error *error);

/* Pins the run's folder: the one that the supervisor holds open, or with none the one that is
 * named. */
bool role_pin_folder(const char *named, Path *folder, Error *error);

/* The whole life of `PROGRAM serve RUN_FOLDER INSTANCE`: takes the role's lock, reads the run's
 * settings, calls `body`, delivers its metrics, and returns the exit status. */
int role_main(RoleKind kind, RoleBody *body, int argc, char **argv);
