/* Records as rows of a W&B history. `_step` counts the rows, since W&B drops a row whose `_step`
 * goes back; each key is plotted against train/step or eval/step instead. The same journal always
 * gives the same rows, so a count of them says where to continue. */
#pragma once

#include "common/base/json.h"

#define TRAINING_AXIS "train/step"
#define EVALUATION_AXIS "eval/step"

/* Owns its values. A null one stands for NaN. */
typedef struct {
    int64_t rows, trainer_step;
    double start, runtime;
    json_t *items;   /* of the latest row */
    json_t *summary; /* each key's latest value */
    json_t *axes;    /* each key's axis, in the order of first use; null for the axes themselves */
    Buffer name;
    bool failed; /* out of memory */
} History;

void history_open(History *history);
void history_close(History *history);

/* False for a record that makes no row: a message, which is among the console's lines. */
bool history_add(History *history, json_t *record);

/* These append a value, and a non-empty object of them, in W&B's JSON, which has NaN. */
void history_append_value(Buffer *out, const json_t *value);
void history_append_line(Buffer *out, json_t *items);
