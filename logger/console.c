/* Progress on standard error: a bar on a terminal, and plain lines elsewhere. logs/console.log
 * gets the plain lines either way. */
#include "logger/sink.h"

#include "common/base/process.h"
#include "common/base/text.h"

#include <math.h>
#include <sys/ioctl.h>
#include <unistd.h>

typedef struct {
    const Config *config;
    FILE *log;
    bool terminal, bar_shown;
    double drawn;
    int64_t step;
    double loss, rate; /* smoothed; NaN until known */
    Buffer line;
} Console;

static double seconds_left(const Console *c) {
    const Config *config = c->config;
    double step_tokens = (double)config->train.batch * (double)config->train.accumulate *
                         (double)config->data.seq_len;
    return (double)(config->train.steps - c->step) * step_tokens / c->rate;
}

static void draw_bar(Console *c) {
    enum { LONGEST = 40 };
    struct winsize window = {0};
    int columns =
        ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col : 80;
    double share = fmin(1, (double)c->step / (double)c->config->train.steps);
    char figures[200], bar[LONGEST + 4] = "", line[sizeof bar + sizeof figures];
    int used = snprintf(figures, sizeof figures, "%3d%%  %s/%s  loss %.4f  %s tokens/s  %s left",
                        (int)(100 * share), label_count(c->step).text,
                        label_count(c->config->train.steps).text, c->loss,
                        label_count(llround(c->rate)).text, label_duration(seconds_left(c)).text);
    int width = columns - used - 4 < LONGEST ? columns - used - 4 : LONGEST;
    if (width >= 5) {
        snprintf(bar, sizeof bar, "[%*s] ", width, "");
        memset(bar + 1, '=', (size_t)(share * width));
    }
    snprintf(line, sizeof line, "%s%s", bar, figures);
    /* A line that wrapped could not be drawn over. */
    fprintf(stderr, "\r%.*s\033[K", columns - 1, line);
    c->bar_shown = true;
    c->drawn = clock_now();
}

/* Emits `c->line`. On a terminal it goes above the bar, or with `routine` only to the log. */
static void emit(Console *c, bool routine) {
    const char *text = buffer_text(&c->line);
    fprintf(c->log, "%s\n", text);
    if (!c->terminal || !routine) fprintf(stderr, "%s%s\n", c->bar_shown ? "\r\033[K" : "", text);
    if (c->terminal && c->step > 0 && (!routine || clock_now() >= c->drawn + 0.05)) draw_bar(c);
    buffer_clear(&c->line);
}

static void smooth(double *average, double value, double weight) {
    if (isfinite(value))
        *average = isnan(*average) ? value : *average + weight * (value - *average);
}

static void show_training(Console *c, const json_t *row, int64_t step) {
    double loss = json_get_real(row, "train/loss"), rate = json_get_real(row, "train/tokens_per_s");
    bool skipped = json_get_integer(row, "train/skipped") != 0;
    /* Over about 50 steps however often they are logged, and fewer while the run is young. */
    double steps = fmax(1, (double)(step - c->step));
    double weight = fmax(1 - exp(-steps / 50), fmin(1, 4 * steps / (double)(step + 1)));
    smooth(&c->loss, loss, weight);
    smooth(&c->rate, rate, fmax(weight / 4, fmin(1, 2 * steps / (double)(step + 1))));
    c->step = step;
    buffer_printf(&c->line,
                  "step %s/%s  loss %.4f  lr %.2e  grad norm %.3f  %s tokens/s  %s left%s",
                  label_count(step).text, label_count(c->config->train.steps).text, loss,
                  json_get_real(row, "train/lr"), json_get_real(row, "train/grad_norm"),
                  label_count(llround(rate)).text, label_duration(seconds_left(c)).text,
                  skipped ? "  skipped: not finite" : "");
    emit(c, !skipped);
}

static Bytes text_of(const json_t *string) {
    return (Bytes){json_string_value(string), json_string_length(string)};
}

static void show_sample(Console *c, Bytes sample, int64_t step) {
    buffer_printf(&c->line, "step %s  sample:", label_count(step).text);
    while (sample.size > 0) {
        const char *newline = memchr(sample.data, '\n', sample.size);
        size_t size = newline ? (size_t)(newline - sample.data) : sample.size,
               taken = size + (newline != NULL);
        buffer_printf(&c->line, "\n  | ");
        text_append_visible(&c->line, (Bytes){sample.data, size}, false);
        sample = (Bytes){sample.data + taken, sample.size - taken};
    }
    emit(c, false);
}

static void console_write(void *state, const json_t *row) {
    Console *c = state;
    int64_t step = json_get_integer(row, "step");
    if (json_object_get(row, "train/loss")) show_training(c, row, step);
    if (json_object_get(row, "val/loss")) {
        buffer_printf(&c->line, "step %s  val/loss %.4f  val/perplexity %.2f",
                      label_count(step).text, json_get_real(row, "val/loss"),
                      json_get_real(row, "val/perplexity"));
        emit(c, false);
    }
    if (json_object_get(row, "sample"))
        show_sample(c, text_of(json_object_get(row, "sample")), step);
    if (json_object_get(row, "message")) {
        text_append_visible(&c->line, text_of(json_object_get(row, "message")), false);
        emit(c, false);
    }
}

static void *console_open(const Role *role, Error *error) {
    Path path = path_join(role->folder, "logs/console.log");
    const char *term = getenv("TERM");
    Console *c = malloc(sizeof *c);
    FILE *log = c ? fopen(path.text, "ae") : NULL;
    if (!log) {
        error_set_errno(error, FAILURE, "%s", path_short(path.text));
        free(c);
        return NULL;
    }
    setvbuf(log, NULL, _IOLBF, 0);
    *c =
        (Console){&role->config, log, isatty(STDERR_FILENO) && !(term && strcmp(term, "dumb") == 0),
                  .loss = NAN, .rate = NAN};
    return c;
}

static void console_close(void *state) {
    Console *c = state;
    if (c->bar_shown) {
        draw_bar(c);
        fputc('\n', stderr);
    }
    fclose(c->log);
    buffer_free(&c->line);
    free(c);
}

const Sink console_sink = {console_open, console_write, console_close};
