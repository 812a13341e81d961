/* What ranks tell the process that launched them. A report is one line of their standard output,
 * which MPI's launcher passes on. So it needs no disk, and that of an earlier attempt cannot
 * arrive. Any thread may send one. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/number.h"

/* Each has a number. A fault also has a text, which goes on from "rank 1 on HOST". */
typedef enum {
    RANK_ALIVE,      /* from its monitor, with its pid_namespace_id */
    RANK_JOINED,     /* MPI has started */
    RANK_ENDED,      /* from the first, with the trainer's exit status */
    RANK_FAULT,      /* with BAD_INPUT where a restart cannot help */
    RANK_SYMPTOM,    /* one that may follow from another rank's; with 0 where it surely does */
    RANK_PEER_FAULT, /* the fault of that rank */
    RANK_REPORT_KINDS
} RankReportKind;

typedef struct {
    RankReportKind kind;
    int rank;
    int64_t number;
    const char *host, *text;
} RankReport;

PRINTF_LIKE(3) void rank_report(RankReportKind kind, int64_t number, const char *format, ...);

/* An error that only this rank knows of. */
void rank_report_error(const Error *error);

/* Until this is called, the rank is the one that the launcher's variables give. */
void rank_report_as(int rank);

/* Whether the line has a report. If so it is cut up, and `report` points into it. */
bool rank_report_parse(char *line, RankReport *report);

/* A rank's signal to its monitor. While NCCL waits for another rank, any call to CUDA may block,
 * and that is no hang of this one. Its watchdog has the deadline. */
#define RANK_AWAITS_NCCL SIGURG

/* Seconds between a rank's signs of life. */
static inline double rank_heartbeat_interval(int64_t ranks) {
    return 1 + (double)ranks / 256;
}
