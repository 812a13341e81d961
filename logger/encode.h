/* Writing values as JSON text. */
#pragma once

#include "common/base/json.h"

/* A JSON string of any bytes, with U+FFFD in place of the invalid ones. */
json_t *json_valid_text(Bytes text);

/* Appends a value as JSON, with no newline. */
void json_append_value(Buffer *out, const json_t *value);

/* Appends a flat object exactly as json_append does, in a fraction of the time. */
void json_append_row(Buffer *out, json_t *row);

/* Appends any bytes as a JSON string that is also safe inside an HTML script element. */
void json_append_text(Buffer *out, Bytes text);
