/* An evaluation's metrics: a JSON object in the order of their making, with null for NaN. */
#pragma once

#include "common/base/json.h"
#include "common/net/message.h"

PRINTF_LIKE(3) void result_put(json_t *results, double value, const char *name, ...);

/* As one line of standard output. */
bool results_print(const json_t *results, Error *error);

void results_to_record(json_t *results, Message *record);
