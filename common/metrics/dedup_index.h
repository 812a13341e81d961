/* How far each sender's records have got in metrics.jsonl. A sender delivers in order, so its
 * latest (attempt, sequence) tells a new record from one that was sent again. */
#pragma once

#include "common/base/json.h"

#define METRICS_FILE "metrics.jsonl"

typedef struct {
    char source[32];
    int64_t instance, attempt, sequence;
} RecordId;

/* Starts as {0}. */
typedef struct {
    Buffer latest; /* a RecordId per sender */
} Ledger;

/* Enters every whole line of the file, if it exists. `whole_size` is where those lines end. */
bool ledger_read(Ledger *ledger, const char *path, int64_t *whole_size, Error *error);
void ledger_free(Ledger *ledger);

/* False for a row that lacks one of the four. */
bool record_id(const json_t *row, RecordId *id);

/* Enters a record, and says whether it is new. */
bool ledger_enter(Ledger *ledger, const RecordId *id);

/* A sender's latest attempt, or 0. */
int64_t ledger_attempt(const Ledger *ledger, const char *source, int64_t instance);
