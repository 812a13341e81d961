/* JSON files, through Jansson. Values that are returned belong to the caller. */
#pragma once

#include "common/base/buffer.h"

#include <jansson.h>
#include <stdint.h>

/* An object, or NULL with a BAD_INPUT that starts with `name`. */
json_t *json_parse_object(Bytes text, const char *name, Error *error);
json_t *json_read_object(const char *path, Error *error);

/* The same, for a file of ours whose "version" must be this one. */
json_t *json_read_versioned(const char *path, int version, Error *error);
bool json_check_version(const json_t *object, int version, const char *name, Error *error);

/* Appends the value and a newline. NULL, which is how Jansson runs out of memory, fails `out`. */
void json_append(Buffer *out, const json_t *value, size_t flags);

/* Replaces the file durably, and releases `value`. */
bool json_write_new(const char *path, json_t *value, Error *error);

/* A missing member, or one of another type, reads as "", 0 or NaN. */
const char *json_get_text(const json_t *object, const char *key);
int64_t json_get_integer(const json_t *object, const char *key);
double json_get_real(const json_t *object, const char *key);
uint64_t json_get_hash(const json_t *object, const char *key);
