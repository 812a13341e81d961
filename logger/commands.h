/* `millrace report` and `millrace sync`: the sinks, run over a folder's metrics.jsonl. */
#pragma once

#include "common/base/error.h"

bool report_command(int argc, char **argv, Error *error);
/* For `millrace sweep`: rewrites the ranking and the report of the sweep in argv[1]. */
bool rank_command(int argc, char **argv, Error *error);
bool sync_command(int argc, char **argv, Error *error);
