/* What the keys of a record mean, for every sink alike. A row is a record as a flat JSON object.
 * Rows are borrowed, and so is the text that is returned from them. */
#pragma once

#include "common/base/json.h"

/* The keys that say whose record it is and when, and measure nothing. */
enum { METADATA_KEYS = 6 };
extern const char *const metadata_keys[METADATA_KEYS];
bool key_is_metadata(const char *key);

/* The prefix is not empty. */
static inline bool key_starts_with(const char *key, const char *prefix) {
    return *key == *prefix && strncmp(key, prefix, strlen(prefix)) == 0;
}

/* Whether several processes send it, each with its own value. */
static inline bool key_is_per_process(const char *key) {
    return key_starts_with(key, "memory/") || key_starts_with(key, "loader/");
}

/* The LANGUAGE of xsim/LANGUAGE, or NULL for any other key. */
const char *key_language(const char *key);

static inline bool row_is_from(const json_t *row, const char *source) {
    return strcmp(json_get_text(row, "source"), source) == 0;
}

static inline Bytes json_bytes(const json_t *string) {
    return (Bytes){json_is_string(string) ? json_string_value(string) : "",
                   json_string_length(string)};
}

static inline bool row_is_of_idle_loader(const json_t *row) {
    return json_is_integer(json_object_get(row, "loader/batches")) &&
           json_get_integer(row, "loader/batches") == 0;
}

/* The step at which to draw a record. A loader that was never asked for a batch knows none, and
 * is put at the trainer's latest, which `trained` keeps from one record to the next. */
int64_t row_step(const json_t *row, int64_t *trainer_step);

/* NaN for null, and 0 or 1 for a boolean. */
double json_metric_value(const json_t *value);

/* The name of the curve that a key adds to, which `scratch` may hold. Per-process keys
 * end in the sender's name, as in memory/rss_bytes/trainer-0. */
const char *row_curve_name(const json_t *row, const char *key, Buffer *scratch);

enum { MAX_BINS = 512 };

typedef struct {
    const char *name; /* the key without "histogram/" */
    size_t bins;
    double edges[MAX_BINS + 1], counts[MAX_BINS];
} RowHistogram;

/* False unless the key is a histogram's and the value is "MIN MAX COUNT...". Where all the values
 * were equal there is one bin. */
bool histogram_parse(RowHistogram *histogram, const char *key, const json_t *value);
