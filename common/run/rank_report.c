#include "common/run/rank_report.h"

#include "common/base/environment.h"
#include "common/base/files.h"
#include "common/base/process.h"
#include "common/base/text.h"

#include <stdlib.h>
#include <unistd.h>

/* Users' text is printed with control codes made visible, so it never has this. A launcher may put
 * a tag before it. */
#define MARK "\036millrace "

static int known_rank = -1;

void rank_report_as(int rank) {
    known_rank = rank;
}

static int own_rank(void) {
    if (known_rank >= 0) return known_rank;
    const char *given =
        ENVIRONMENT("OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID");
    return given ? (int)strtol(given, NULL, 10) : 0;
}

void rank_report(RankReportKind kind, int64_t number, const char *format, ...) {
    char text[1200];
    FORMAT_INTO(text, format);
    SCOPED(buffer_free) Buffer line = {0};
    buffer_printf(&line, MARK "%d %d %lld %s ", kind, own_rank(), (long long)number,
                  host_name().text);
    text_append_visible(&line, bytes_of(text), false);
    buffer_append(&line, "\n", 1);
    (void)file_write_all(STDOUT_FILENO, buffer_bytes(&line));
}

void rank_report_error(const Error *error) {
    rank_report(RANK_FAULT, error->kind, "failed: %s", error->message);
}

static bool take_number(char **rest, int64_t *number) {
    return *rest && text_to_integer(strsep(rest, " "), number);
}

bool rank_report_parse(char *line, RankReport *report) {
    char *start = strstr(line, MARK);
    if (!start) return false;
    char *rest = start + strlen(MARK);
    int64_t kind, rank;
    if (!take_number(&rest, &kind) || !take_number(&rest, &rank) ||
        !take_number(&rest, &report->number) || !rest || kind < 0 || kind >= RANK_REPORT_KINDS ||
        rank < 0 || rank > INT_MAX)
        return false;
    report->kind = (RankReportKind)kind;
    report->rank = (int)rank;
    report->host = strsep(&rest, " ");
    report->text = rest ? rest : "";
    return true;
}
