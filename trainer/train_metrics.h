/* The trainer's records of steps and epochs. A TrainMetrics owns nothing, and a record
 * that cannot be sent is the sender's to report. */
#pragma once

#include "common/run/role.h"
#include "trainer/distributed/step_agreement.h"
#include "trainer/intervals.h"
#include "trainer/optimizer_step.h"

/* Steps since some moment. */
typedef struct {
    double since;
    int64_t steps, tokens;
} Window;

typedef struct {
    const Role *role;
    const Intervals *intervals;
    Window record, epoch;
    Waits *waits;                    /* [run.ranks], since the last record */
    int64_t tokens[STEPS_IN_FLIGHT]; /* of the steps whose results are still to come */
} TrainMetrics;

void train_metrics_start(TrainMetrics *metrics, const Role *role, const Intervals *intervals,
                         Waits *waits);

/* Counts a step, and logs it if it is due or was skipped. At an epoch's end it logs that too, and
 * moves the progress's epoch on. It also counts its tokens there. */
void train_metrics_step(TrainMetrics *metrics, int64_t step, const StepState *result,
                        Progress *progress);
