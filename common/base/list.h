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

/* An empty line divides a list into groups. Beginning one has no effect on an empty list. Taking
 * the first off overwrites `group`, and is false once the list is empty. */
void list_begin_group(Buffer *list);
bool list_next_group(const char **list, Buffer *group);
size_t list_group_count(const char *list);

/* From "a, b,c". Spaces around items, and empty items, are dropped. */
void list_from_commas(const char *text, Buffer *list);
