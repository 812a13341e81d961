/* Recognises, by their first bytes, files that would otherwise be misread as text or as tokens. */
#pragma once

#include "common/base/buffer.h"

/* Fails as BAD_INPUT on a stub that stands in for a file that was not downloaded. */
bool check_not_pointer(Bytes start, const char *name, Error *error);

/* Also fails on an archive or another program's format, naming it. `wanted` is such as "text". */
bool check_signature(Bytes start, const char *name, const char *wanted, Error *error);

bool starts_as_parquet(Bytes start);
