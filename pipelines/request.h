/* A pipeline as the user asked for it: a file, and overrides. */
#pragma once

#include "common/config/config.h"

typedef struct {
    const char *file;
    char *const *overrides;
    int override_count;
} Request;

/* Free the configuration either way. */
bool request_read(const Request *request, Config *config, Error *error);
