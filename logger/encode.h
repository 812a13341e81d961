/* Values for JSON, through Jansson, and text for HTML and XML. The caller owns what is returned.
 * Running out of memory gives NULL, or fails the Buffer. */
#pragma once

#include "common/base/json.h"

/* A JSON string of any bytes, with U+FFFD in place of the invalid ones. */
json_t *json_valid_text(Bytes text);

/* An integer if the number is whole, and NULL if it is not finite. */
json_t *json_finite_number(double number);

/* Appends compact JSON with no newline, and 15 digits of a real. `flags` are Jansson's. */
void json_append_value(Buffer *out, const json_t *value, size_t flags);

/* Appends any bytes as the text of an HTML or XML element. */
void markup_append_text(Buffer *out, const char *text);
