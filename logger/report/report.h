/* The report: one page that needs nothing else, and the loss plot as a picture. */
#pragma once

#include "logger/report/run_summary.h"

#define REPORT_FILE "report.html"
#define PLOT_FILE "loss.svg"

/* Refuses paths that hold something other than a page and a plot of ours. */
bool report_check_paths(const char *page, const char *plot, Error *error);

/* Checks both paths, and then replaces the files. Several runs are overlaid. */
bool report_write(Digest *runs, size_t count, const char *page, const char *plot, Error *error);

/* Appends the training and validation loss as an SVG document. */
void plot_loss(Digest *runs, size_t count, Buffer *out);

/* What tells a run from the others: its name, or its folder where they share one. */
const char *report_label(const Digest *runs, size_t count, size_t which);

/* Appends any bytes as the text of an HTML or XML element. */
void markup_append_text(Buffer *out, const char *text);
