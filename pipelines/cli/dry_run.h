/* What `millrace run --dry-run` and `--keys` show. */
#pragma once

#include "pipelines/plan/checks.h"

/* Prints a pipeline that has passed its checks: every key, then the plan as YAML comments. */
bool preview_print(const Checks *checks, Error *error);

/* Prints the table of docs/configuration.md. */
bool preview_keys(Error *error);
