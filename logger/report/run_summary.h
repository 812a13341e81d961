/* All that a report shows of one run, in a size that does not grow with the run's length. */
#pragma once

#include "logger/report/series.h"
#include "logger/run_stats.h"
#include "logger/sink.h"

/* The steps whose loss was not finite, as a curve of ones. */
#define BROKEN_CURVE "not finite"
/* The seconds of training up to each step. Those between attempts do not count. */
#define TIME_CURVE "time trained"

enum { FAMILIES = 5 };

typedef struct {
    const Run *run;
    Tally tally;
    double time;     /* of the newest record */
    int64_t trained; /* for row_step */
    double launched; /* when the user last started the run */
    struct {
        double seconds, read; /* and the time of the record that they were counted up to */
    } clock;

    json_t *positions; /* in `curves`, by name */
    Buffer curves;
    size_t members[FAMILIES];

    json_t *facts;    /* the latest of each plan/ key, and of each text besides samples */
    json_t *samples;  /* [step, text], in order */
    json_t *messages; /* the newest few, likewise */
    json_t *restarts; /* the newest few [step, time, process, attempt] */
    json_t *attempts; /* the latest [attempt, time] by process */
    Buffer name;
} Digest;

/* Closing is safe on {0}. */
void digest_open(Digest *digest, const Run *run);
void digest_close(Digest *digest);

bool digest_add(Digest *digest, json_t *row, Error *error);

/* Opens it, and adds the run's whole journal. */
bool digest_read(Digest *digest, const Run *run, Error *error);

/* Within its share of the page, or NULL if there is no such curve. */
const Series *digest_series(Digest *digest, const char *name);
