/* metrics.jsonl: each record once, as a line of strict JSON. */
#pragma once

#include "common/base/path.h"
#include "common/metrics/ledger.h"
#include "common/wire/message.h"

typedef struct {
    Path path;
    int descriptor;
    Ledger ledger;
    Buffer pending;
} Journal;

/* Cuts off a line that a crash tore. Closing is safe after a failure. */
bool journal_open(Journal *journal, const char *run_folder, Error *error);
void journal_close(Journal *journal);

/* A record as a flat JSON object, for the caller to release; NULL if it is not a valid record. */
json_t *journal_row(Fields *record);

/* Queues a row, unless it has been written before. */
bool journal_add(Journal *journal, const json_t *row);

/* Puts what is queued on disk. */
bool journal_commit(Journal *journal, Error *error);
