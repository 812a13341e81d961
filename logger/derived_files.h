/* The files that sinks derive from the journal, under names that a user's files may have too. */
#pragma once

#include "common/base/error.h"

/* How our files of one kind start, and what else they all hold. */
typedef struct {
    const char *start, *mark;
} Signature;

/* Refuses a path that holds anything but an empty file or one with the signature. With NULL, for a
 * name that only we use, any plain file passes. */
bool derived_check(const char *path, const Signature *signature, Error *error);

/* Puts a file that grew in place on disk. Fails if it has lost its name meanwhile. */
bool derived_sync(int descriptor, const char *path, Error *error);
