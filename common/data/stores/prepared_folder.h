/* A folder that `prepare` wrote, as its readers see it. */
#pragma once

#include "common/base/error.h"

#include <stdint.h>

/* The files that `prepare` wrote there. */
#define PREPARED_FILE ".prepared.json"
/* It exists while they are replaced, and lists both the old ones and the new. */
#define REPLACING_FILE ".replacing.json"

/* Fails if a store in a list of paths lies in a folder whose files are being replaced. Otherwise
 * `stamp`, which may be NULL, changes whenever `prepare` has replaced any. */
bool prepared_check(const char *paths, uint64_t *stamp, Error *error);
