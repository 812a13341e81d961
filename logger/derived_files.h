/* The files that sinks derive from the journal, under names that a user's files may have too. A
 * sink replaces only its own: any other file is refused with BAD_INPUT, and left as it is. */
#pragma once

#include "common/base/path.h"

#define FAIL_WRITE(error, path) FAIL_ERRNO(error, FAILURE, "cannot write %s", path_short(path))

/* How our files of one kind start, and what else they all hold. */
typedef struct {
    const char *start, *mark;
} Signature;

/* Refuses a path that holds anything but an empty file or one with the signature. With NULL, for a
 * name that only we use, any plain file passes. */
bool derived_check(const char *path, const Signature *signature, Error *error);

/* Syncs a file that grew in place. Fails if the path has come to name another file meanwhile. */
bool derived_sync(int descriptor, const char *path, Error *error);
