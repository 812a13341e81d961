/* An evaluation's metrics: a JSON object in the order of their making, with null for NaN. */
#pragma once

#include "common/base/json.h"
#include "common/net/message.h"
#include "common/objectives/objective.h"

#include <math.h>

/* It takes over the value. */
PRINTF_LIKE(3) void results_put(json_t *results, json_t *value, const char *name, ...);

static inline json_t *json_finite(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

/* val/loss, and whatever else the objective reports of it. */
void results_put_losses(json_t *results, const Objective *objective, const Config *config,
                        const LossTotals *totals);

/* As one line of standard output. */
bool results_print(const json_t *results, Error *error);

void results_to_record(json_t *results, Message *record);
