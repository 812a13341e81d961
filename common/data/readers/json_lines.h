/* Parses JSON Lines: an object on each line. Errors are BAD_INPUT, and the caller puts the file and
 * line before them. */
#pragma once

#include "common/base/json.h"

typedef enum { STARTS_AS_TEXT, STARTS_AS_OBJECT, STARTS_AS_ARRAY } JsonStart;

/* Tells JSON from prose that happens to begin with a bracket, by a file's start or all of it. */
JsonStart json_start(Bytes start, bool whole);

/* The caller releases the object. */
json_t *json_line_parse(Bytes line, Error *error);

/* A field's text, which lives as long as the object; null is empty. "a.b" is also field b of
 * field a, and letter case does not matter. */
bool json_line_text(json_t *object, const char *name, Bytes *text, Error *error);
