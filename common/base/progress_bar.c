#include "common/base/progress_bar.h"

#include "common/base/process.h"
#include "common/base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

void ticker_show(Ticker *t, double share, const char *format, ...) {
    const double now = clock_now();
    if (now < t->due) return;
    const bool terminal = isatty(STDERR_FILENO), first = t->due == 0;
    t->due = now + (terminal ? 0.2 : 5);
    if (first) return;

    char line[72]; /* one that wrapped could not be drawn over */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    Buffer shown = {0};
    if (share >= 0) buffer_printf(&shown, "%3d%%  ", share < 1 ? (int)(100 * share) : 100);
    text_append_visible(&shown, bytes_of(line), false);
    fprintf(stderr, terminal ? "\r%s\033[K" : "%s\n", buffer_text(&shown));
    buffer_free(&shown);
    t->drawn = terminal;
}

void ticker_end(Ticker *t) {
    if (t->drawn) fputs("\r\033[K", stderr);
    *t = (Ticker){0};
}
