/* The trainer's own records, and the time between them. */
#pragma once

#include "common/run/role.h"
#include "trainer/intervals.h"
#include "trainer/optimizer_step.h"

/* Steps since some moment. */
typedef struct {
    double since;
    int64_t steps, tokens;
} Stretch;

typedef struct {
    const Role *role;
    const Cadence *cadence;
    Stretch record, epoch;
    double waited;                   /* for data, since the last record */
    int64_t tokens[STEPS_IN_FLIGHT]; /* of the steps whose results are still to come */
} Meter;

void meter_start(Meter *meter);

/* Counts a step, and logs it if it is due or was skipped. At an epoch's end it logs that too, and
 * moves the progress's epoch on. It also counts its tokens there. */
void meter_step(Meter *meter, int64_t step, const StepState *result, Progress *progress);
