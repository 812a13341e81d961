/* Paths by value. One that was too long is cut at a length that every system call refuses. */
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

/* Expands a leading ~, and drops trailing slashes. Links stay as they are. */
Path path_absolute(const char *path);

/* The part below the working directory, if it is there, for messages. A pinned folder is shown
 * where it is now, and that text lasts only for a few more calls. */
const char *path_short(const char *path);

/* A name for a folder that stays with it when it is moved, for the rest of this process's life. */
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
