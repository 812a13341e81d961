/* File paths, passed and returned by value. For other text, use a Label or a Buffer.
 *
 * One that does not fit is cut to a length that every system call refuses with ENAMETOOLONG. It is
 * its own parent and name, and lies in no folder, so no path made from it names another file. */
#pragma once

#include "common/base/error.h"

#include <limits.h>

typedef struct {
    char text[PATH_MAX + 1];
} Path;

PRINTF_LIKE(1) Path path_format(const char *format, ...);
Path path_join(const char *folder, const char *name);
Path path_parent(const char *path);
const char *path_name(const char *path);
bool path_is_too_long(const char *path);

/* Expands a leading ~, and drops trailing slashes. Links stay as they are. */
Path path_absolute(const char *path);

/* For messages: relative to the working directory, if it lies there. A pinned folder is shown under
 * its current name, and that text lasts only for three more calls on this thread. */
const char *path_short(const char *path);

/* A path, under /proc, that follows a folder when it is moved, for as long as the process lives. */
bool path_pin(const char *folder, Path *pinned, Error *error);

/* What follows `folder` in a path that is it or lies in it: "" or "/...". Otherwise NULL. */
const char *path_within(const char *path, const char *folder);

/* Whether both exist and are one file or folder, by whatever names. */
bool path_same(const char *a, const char *b);

/* A file in the running program's folder. */
Path path_beside_program(const char *name);

/* $TMPDIR, or /tmp. */
const char *path_temporary(void);

/* A dangling link does not exist. */
bool path_exists(const char *path);
bool path_is_folder(const char *path);
/* Whether the name is in use, even by a dangling link. */
bool path_is_taken(const char *path);
bool path_ends_with(const char *path, const char *suffix);
