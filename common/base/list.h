/* A list of words or paths, as one string with a line for each item. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/path.h"

/* Takes the first item off the list. False once it is empty. */
bool list_next(const char **list, Path *item);
size_t list_count(const char *list);
bool list_has(const char *list, const char *item);

void list_append(Buffer *list, const char *item);

/* From "a, b,c". Spaces around items, and empty items, are dropped. */
void list_from_commas(const char *text, Buffer *list);
