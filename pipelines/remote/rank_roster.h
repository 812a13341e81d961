/* What the launching process knows of an attempt's ranks, and what it concludes: that they go on,
 * how they ended, or which is at fault. Times are seconds since the launch, on an AwakeClock. */
#pragma once

#include "common/base/json.h"
#include "common/config/config.h"
#include "common/run/rank_report.h"

typedef struct RankEntry RankEntry;

typedef struct {
    const Config *config;
    RankEntry *ranks; /* [run.ranks] */
    int started, joined;
    double news_at; /* when the last of those came */
    int status;     /* the trainer's exit status once it has ended, or -1 */
    Error fault;    /* BAD_INPUT where a restart cannot help; no message while all is well */
    Error symptom;  /* the fault, unless its cause shows soon */
    double symptom_at;
    int64_t symptom_weight; /* its report's number */
    Label launcher_words;   /* the line of its output that says the most about a failure */
    bool names_rank;        /* that line names one that it has lost, or its host */
} RankRoster;

/* Borrows the config. */
bool roster_open(RankRoster *roster, const Config *config, Error *error);
void roster_close(RankRoster *roster);

/* Each line that the launcher prints is one or the other. */
void roster_add_report(RankRoster *roster, const RankReport *report, double now);
void roster_add_output(RankRoster *roster, const char *line);

/* Sets `fault` if a deadline has passed. */
void roster_check(RankRoster *roster, double now);

/* Sets `fault`, unless there is one, for a launcher that has ended before the trainer did. */
void roster_explain_exit(RankRoster *roster, int launcher_status, double now);

/* By names such as "trainer-1". */
json_t *roster_hosts(const RankRoster *roster);
