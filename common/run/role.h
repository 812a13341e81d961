/* What every process of a pipeline does first and last. */
#pragma once

#include "common/metrics/metrics.h"
#include "common/run/plan.h"

typedef struct {
    const char *name, *folder;
    int64_t instance;
    Config config;
    Plan plan;
    Network network;
    Metrics *metrics; /* NULL in the logger */
    int lock;
} Role;

typedef bool RoleBody(Role *role, Error *error);

/* The whole life of `PROGRAM serve RUN_FOLDER INSTANCE`: takes the role's lock, reads the run's
 * settings, calls `body`, delivers its metrics, and returns the exit status. */
int role_main(const char *name, RoleBody *body, int argc, char **argv);
