/* Several runs in order of their scores, as JSON for the report and for `millrace sweep`.
 *
 *   score  the metric that is compared, of which lower is better
 *   keys   the settings that tell the runs apart
 *   runs   best first: rank, folder, settings, state, cause, score, best_step, steps, seconds
 *   means  where run.seed is among the keys, the other settings, best first: rank, settings, mean,
 *          std, min, max, and how many of its seeds have finished
 *   notes  what to know before comparing the scores
 *
 * Only a finished run has a rank. The unfinished come next, and last those that diverged or failed.
 * What is not known is null. */
#pragma once

#include "logger/report/run_summary.h"

/* Each of `runs` is {"folder", "settings", "state"}, and perhaps "cause", as in sweep.json.
 * `summaries` has one for each, whose `run` is NULL where nothing was logged. Each gets its place
 * in the ranking. NULL for a lack of memory. */
json_t *ranking_create(json_t *keys, const json_t *runs, RunSummary *summaries);

/* The same for runs that are no sweep's, by the settings in which they differ. */
json_t *ranking_of_runs(RunSummary *summaries, size_t count);
