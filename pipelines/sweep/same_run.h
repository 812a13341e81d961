/* Whether the run that a folder holds is the one that a sweep asks for. A plain resume may train
 * for longer or score on other data, but then the run would not compare with the rest. */
#pragma once

#include "pipelines/plan/checks.h"

/* For checks that have passed and found an earlier run. Fails, saying what differs. */
bool check_run_matches(Checks *checks, Error *error);

/* For a finished run that matches: a note on each key that it can no longer honour. */
void note_unapplied_keys(Checks *checks);
