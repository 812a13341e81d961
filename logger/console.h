/* Progress on standard error: a bar on a terminal, and plain lines elsewhere. logs/console.log
 * gets the plain lines either way; what it cannot take waits in memory. The console borrows its
 * Config. Any thread may call show, refresh, finish and say. Closing accepts NULL. */
#pragma once

#include "common/base/json.h"
#include "common/config/config.h"

#define CONSOLE_FILE "logs/console.log"

typedef struct Console Console;

Console *console_open(const char *run_folder, const Config *config, Error *error);
void console_close(Console *console);

/* Counts a record of an earlier logger's towards the averages, and shows nothing. */
void console_replay(Console *console, json_t *row);

/* Shows an array of new records. */
void console_show(Console *console, const json_t *rows);

/* Draws the bar again unless it is fresh: another process may have printed over it. */
void console_refresh(Console *console);

/* Once no other thread uses the console, fails if its file still lacks lines. */
bool console_check(Console *console, Error *error);

/* Ends the bar, and summarizes the run if this logger saw any of its training. */
void console_finish(Console *console);

/* A line for the user, from any thread. With a NULL console it is only printed. */
PRINTF_LIKE(2) void console_say(Console *console, const char *format, ...);
