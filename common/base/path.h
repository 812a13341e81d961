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

/* The part below the working directory, if it is there, for messages. */
const char *path_short(const char *path);

/* A file in the running program's folder. */
Path path_beside_program(const char *name);

/* $TMPDIR, or /tmp. */
const char *path_temporary(void);

/* A dangling link does not exist. */
bool path_exists(const char *path);
bool path_is_folder(const char *path);
bool path_ends_with(const char *path, const char *suffix);
