/* The journal is metrics.jsonl: each record once, as a line of strict JSON. Only the logger's main
 * thread writes it. Rows are queued, and then committed together; a failed commit writes none. */
#pragma once

#include "common/base/path.h"
#include "common/metrics/dedup_index.h"
#include "common/net/message.h"
#include "logger/console.h"

typedef struct {
    Path path;
    int descriptor;
    DedupIndex dedup;
    Buffer pending;
    int64_t size;              /* on disk */
    int64_t attempt, sequence; /* of the logger's own records */
    double memory_due;         /* when the next of them may be written */
} Journal;

/* Cuts off a line that a crash tore, and replays the rest to the console. Closing is safe after a
 * failure. */
bool journal_open(Journal *journal, const char *run_folder, Console *console, Error *error);
void journal_close(Journal *journal);

/* A record as a row, which is a flat JSON object, for the caller to release; NULL if it is not a
 * valid record. */
json_t *journal_row(Fields *record);

/* Queues a row, unless it has been written before. */
bool journal_add(Journal *journal, json_t *row);

/* Queues a record of the logger's own memory, unless there was one just now. */
void journal_add_memory(Journal *journal, int64_t step);

/* Writes and syncs what is queued. */
bool journal_commit(Journal *journal, Error *error);
