/* A pipeline as the user asked for it: a file, and overrides. */
#pragma once

#include "common/base/path.h"
#include "common/config/config.h"
#include "pipelines/plan/step_sources.h"

typedef struct {
    Path file;
    bool is_recipe; /* it was asked for by name */
    char *const *overrides;
    int override_count;
} Request;

/* From a command's operands: a file or a recipe's name, then overrides, which it borrows. */
bool request_make(Request *request, char *const *operands, int count, Error *error);

/* Whether a key's value comes from a file that a run stored. */
bool request_has_stored(const Request *request, const char *key);

/* Free the configuration either way. `sources` may be NULL. */
bool request_read(const Request *request, Config *config, StepSources *sources, Error *error);
