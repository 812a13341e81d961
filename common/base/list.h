/* A list of words or paths, as one string with a line for each item. An item is handed out as a
 * Path, so check a user's list with list_check first. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/path.h"

/* Takes the first item off the list. False once it is empty. */
bool list_next(const char **list, Path *item);

/* Fails if an item is too long for a Path. The message begins with `name`. */
bool list_check(const char *list, const char *name, Error *error);

size_t list_count(const char *list);
bool list_has(const char *list, const char *item);

void list_append(Buffer *list, const char *item);

/* From "a, b,c". Spaces around items, and empty items, are dropped. */
void list_from_commas(const char *text, Buffer *list);
