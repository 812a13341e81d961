/* Checking files against the hub's etags. That of a large file is its SHA-256, and that of a small
 * one the SHA-1 by which git names it. Any other etag says nothing of the content. */
#pragma once

#include "common/base/error.h"

/* Reads the whole file. Fails only if it cannot. */
bool digest_check(int descriptor, const char *etag, const char *name, bool *intact, Error *error);

/* The same for a blob in the cache, which is named by its etag. One that has passed is read again
 * only once its size, times or inode have changed. */
bool digest_check_blob(const char *blob, bool *intact, Error *error);

/* Records that a blob, open as `descriptor`, has passed. */
void digest_remember(const char *blob, int descriptor);
