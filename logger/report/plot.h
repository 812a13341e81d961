/* The loss as an SVG document with no script, so that it can go in a paper or a README. */
#pragma once

#include "logger/report/run_summary.h"

/* A style rule that every plot holds, by which our files are told from a user's. */
#define PLOT_MARK " .val{stroke-width:2;stroke-dasharray:"

/* Appends the training and validation loss of the runs, overlaid. */
void plot_loss(RunSummary *runs, size_t count, Buffer *out);
