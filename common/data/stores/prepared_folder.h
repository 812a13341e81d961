/* Keeps readers out of a folder while `prepare` replaces its files. */
#pragma once

#include "common/base/error.h"

/* Lists the files that `prepare` wrote there. */
#define PREPARED_FILE ".prepared.json"
/* It exists while they are replaced, and lists both the old ones and the new. */
#define REPLACING_FILE ".replacing.json"

/* Fails if a store in a list of paths lies in a folder whose files are being replaced. Otherwise
 * `stamp`, which may be NULL, changes whenever `prepare` has replaced any. */
bool prepared_check(const char *paths, uint64_t *stamp, Error *error);
