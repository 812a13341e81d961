/* The files that data.train and data.val stand for. A pattern or a folder never takes in what a run
 * wrote. Each function appends a list: of the stores one by one, and for raw data the key's own
 * unless something had to be left out. */
#pragma once

#include "common/config/config.h"

/* A run that an earlier release began goes on with its split by position, and with every file it
 * had. */
static inline bool splits_by_content(const Config *config) {
    return strcmp(config->data.split, "content") == 0;
}

/* Without the files of data.val, unless the two keys are the same; and under data.holdout, with
 * each file once. What data.val names need not be on this machine. Appends lines for the user to
 * `notes`, which may be NULL.
 *
 * Under data.weights or data.temperature, which it checks, the list has a group for each source
 * that is mixed. Their names are appended to `names`, which may be NULL. */
bool training_files(const Config *config, Buffer *list, Buffer *names, Buffer *notes, Error *error);

bool validation_files(const Config *config, Buffer *list, Error *error);
