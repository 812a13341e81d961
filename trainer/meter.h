/* The trainer's own records, and the time between them. */
#pragma once

#include "common/run/role.h"
#include "kernels/ops.h"

typedef struct {
    double since;  /* the last record */
    double waited; /* for data, since then */
    int64_t steps;
} Meter;

/* Counts a step that began at this draw, and logs it if it is due or was skipped. */
void meter_step(Meter *meter, const Role *role, int64_t step, int64_t first_draw,
                const StepState *result);
