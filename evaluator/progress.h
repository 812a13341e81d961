/* How far a long evaluation has come, and whether it should go on. */
#pragma once

#include "common/base/progress_bar.h"
#include "common/metrics/metrics.h"

/* Starts as {0} in a command, which shows it. In a run it goes to the logger. */
typedef struct {
    Metrics *metrics;
    int64_t step;
    int64_t done, total; /* windows or sentences; the total is 0 where it is not known */
    ProgressBar bar;
} EvalProgress;

/* Fails with STOPPED when asked to stop. */
bool eval_progress_advance(EvalProgress *progress, int64_t count, Error *error);
