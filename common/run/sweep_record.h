/* The files of a sweep's folder, which also has a run folder for each point of the grid.
 *
 * `millrace sweep` writes sweep.json: "keys" are the swept ones, and each of "runs" has its
 * "folder", "settings" and "state", and after a failure its "cause". From that and the runs'
 * metrics the logger writes ranking.json and the report. */
#pragma once

#include "common/base/json.h"
#include "common/config/keys.h"

#define SWEEP_FILE "sweep.json"
#define RANKING_FILE "ranking.json"
#define SWEEP_PAGE "report.html"
#define SWEEP_PLOT "report.svg"

enum { SWEEP_VERSION = 1, MOST_COMPARED_RUNS = 256 };

bool is_sweep_folder(const char *folder);
json_t *sweep_record_read(const char *folder, Error *error);

/* A key's value, with paths as path_short has them. */
json_t *setting_json(const Key *key, const Config *config);

/* Appends such a value as a user would write it, but without quotes. */
void setting_append(Buffer *out, const json_t *value);
