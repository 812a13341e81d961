/* Somewhere that new records are shown or sent, after they are safe in metrics.jsonl. */
#pragma once

#include "common/base/json.h"
#include "common/run/role.h"

typedef struct {
    /* Returns the sink's state, or NULL with an error. */
    void *(*open)(const Role *role, Error *error);
    void (*write)(void *state, const json_t *row);
    void (*close)(void *state);
} Sink;

extern const Sink console_sink;
