/* Tells a new record from one that was sent again. A sender (source, instance) delivers in order,
 * so its latest (attempt, sequence) is all that must be kept. A row is a record as JSON. */
#pragma once

#include "common/base/json.h"

#define METRICS_FILE "metrics.jsonl"

/* Starts as {0}. The owner frees its buffer. */
typedef struct {
    Buffer latest; /* an entry per sender */
} DedupIndex;

/* Whether it has a valid source, instance, attempt and sequence. */
bool row_has_id(const json_t *row);

/* Enters a row. False if it is a duplicate, or has no id. */
bool dedup_index_add(DedupIndex *dedup, const json_t *row);

/* A sender's latest attempt, or 0. */
int64_t dedup_index_attempt(const DedupIndex *dedup, const char *source, int64_t instance);
