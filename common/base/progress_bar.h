/* The progress of a long job on standard error: one line that is redrawn on a terminal, and a line
 * every few seconds elsewhere. A short job shows nothing. */
#pragma once

#include "common/base/error.h"

/* Starts as {0}. */
typedef struct {
    double due;
    bool drawn;
} ProgressBar;

/* `fraction` is from 0 to 1, or negative where the end is not known. */
PRINTF_LIKE(3) void progress_bar_show(ProgressBar *bar, double fraction, const char *format, ...);

/* Clears the line. */
void progress_bar_end(ProgressBar *bar);
