#include "logger/console.h"

#include "common/base/number.h"
#include "common/base/path.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "logger/record_keys.h"
#include "logger/run_stats.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* Seconds between drawings of the bar, and between plain lines on one evaluation's progress. */
static const double frame = 0.05, evaluation_interval = 30;

struct Console {
    pthread_mutex_t mutex;
    const Config *config;
    Path path;
    int log, cause; /* errno of its latest failed write */
    bool terminal, worked, finished;
    double drawn, epoch_shown;
    Tally tally;
    struct {
        double share, told; /* NaN while none is under way */
    } evaluation;
    int64_t advised; /* the number of loaders that was last called too few */
    Buffer line;
    Buffer screen, unwritten; /* lines that wait to be printed, and to be logged */
};

static void draw_bar(Console *c) {
    enum { LONGEST = 40, ROOM_FOR_MEAN = 32 };
    const Tally *t = &c->tally;
    struct winsize window = {0};
    int columns =
        ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col : 80;
    double share = fmin(1, (double)t->step / (double)c->config->train.steps);
    Buffer figures = {0};
    buffer_printf(&figures, "%3d%%  %s/%s", (int)(100 * share), label_count(t->step).text,
                  label_count(c->config->train.steps).text);
    if (t->step > 0)
        buffer_printf(&figures, "  loss %.4f  %s tokens/s  %s left", t->loss,
                      label_count(llround(t->tokens_per_s)).text,
                      label_duration(tally_seconds_left(t)).text);
    if (!isnan(c->evaluation.share))
        buffer_printf(&figures, "  evaluating %.0f%%", 100 * c->evaluation.share);
    if (t->step > 0 && columns - (int)figures.size >= ROOM_FOR_MEAN)
        buffer_printf(&figures, "  mean loss %.4f", tally_mean_loss(t));

    char bar[LONGEST + 4] = "";
    int room = columns - (int)figures.size - 4, width = room < LONGEST ? room : LONGEST;
    if (width >= 5) {
        snprintf(bar, sizeof bar, "[%*s] ", width, "");
        memset(bar + 1, '=', (size_t)(share * width));
    }
    /* A line that wrapped could not be drawn over. */
    fprintf(stderr, "\r%s%.*s\033[K", bar, columns - 1 - (int)strlen(bar), buffer_text(&figures));
    buffer_free(&figures);
    c->drawn = clock_now();
}

/* Emits `c->line`. On a terminal it goes above the bar, or with `routine` only to the log. */
static void emit(Console *c, bool routine) {
    buffer_append(&c->line, "\n", 1);
    buffer_append(&c->unwritten, buffer_text(&c->line), c->line.size);
    if (!c->terminal || !routine) buffer_append(&c->screen, buffer_text(&c->line), c->line.size);
    buffer_clear(&c->line);
}

/* What the file does not take now waits for the next time. */
static void write_log(Console *c) {
    Buffer *lines = &c->unwritten;
    while (lines->size > 0) {
        const ssize_t size = write(c->log, lines->data, lines->size);
        if (size <= 0) {
            c->cause = errno;
            return;
        }
        lines->size -= (size_t)size;
        memmove(lines->data, lines->data + size, lines->size + 1);
    }
}

/* Once for many lines, since a write costs more than a line does. */
static void present(Console *c) {
    bool printing = c->screen.size > 0;
    write_log(c);
    /* The line may hold the bar of a logger that was killed. */
    if (printing) fprintf(stderr, "%s%s", c->terminal ? "\r\033[K" : "", buffer_text(&c->screen));
    buffer_clear(&c->screen);
    if (c->terminal && c->worked && !c->finished && (printing || clock_now() >= c->drawn + frame))
        draw_bar(c);
}

/* A number that a line quotes, if the record has it. */
typedef struct {
    const char *key;
    int digits;
    const char *unit;
} Figure;

static void quote(Console *c, const json_t *row, const Figure *figures, size_t count) {
    for (const Figure *f = figures; f < figures + count; f++)
        if (json_object_get(row, f->key))
            buffer_printf(&c->line, "  %s %.*f%s", f->key, f->digits, json_get_real(row, f->key),
                          f->unit ? f->unit : "");
}

static void show_training(Console *c, const json_t *row) {
    static const Figure terms[] = {{"train/src_mlm_loss", 4},
                                   {"train/trg_mlm_loss", 4},
                                   {"train/cls_loss", 4},
                                   {"train/koleo_loss", 4}};
    const Tally *t = &c->tally;
    bool skipped = json_get_integer(row, "train/skipped") != 0;
    buffer_printf(&c->line,
                  "step %s/%s  loss %.4f  lr %.2e  grad norm %.3f  %s tokens/s  %s left%s"
                  "  smoothed %.4f  mean %.4f",
                  label_count(t->step).text, label_count(c->config->train.steps).text,
                  json_get_real(row, "train/loss"), json_get_real(row, "train/lr"),
                  json_get_real(row, "train/grad_norm"),
                  label_count(llround(json_get_real(row, "train/tokens_per_s"))).text,
                  label_duration(tally_seconds_left(t)).text,
                  skipped ? "  skipped: not finite" : "", t->loss, tally_mean_loss(t));
    quote(c, row, terms, LENGTH(terms));
    c->worked = true;
    emit(c, !skipped);
}

static void advise(Console *c) {
    const Shortage *shortage = &c->tally.shortage;
    if (shortage->loaders <= c->advised) return;
    c->advised = shortage->loaders;
    shortage_describe(shortage, path_short(c->config->run.dir), &c->line);
    emit(c, false);
}

static void show_epoch(Console *c, const json_t *row, int64_t step) {
    static const Figure figures[] = {{"epoch/loss", 4}, {"epoch/perplexity", 2}};
    buffer_printf(&c->line, "step %s  end of epoch %s", label_count(step).text,
                  label_count(json_get_integer(row, "epoch")).text);
    quote(c, row, figures, LENGTH(figures));
    double rate = json_get_real(row, "epoch/tokens_per_s");
    if (!isnan(rate)) buffer_printf(&c->line, "  %s tokens/s", label_count(llround(rate)).text);
    /* Epochs of a small data set pass too quickly to read. */
    bool routine = clock_now() < c->epoch_shown + 1;
    if (!routine) c->epoch_shown = clock_now();
    emit(c, routine);
}

static void show_evaluation_progress(Console *c, const json_t *row, int64_t step) {
    double share = fmin(1, fmax(0, json_get_real(row, "eval/progress")));
    double now = json_get_real(row, "time");
    c->evaluation.share = share < 1 ? share : NAN;
    c->worked = true;
    if (now < c->evaluation.told + evaluation_interval) return;
    c->evaluation.told = now;
    buffer_printf(&c->line, "step %s  evaluating: %.0f%%", label_count(step).text, 100 * share);
    emit(c, true);
}

static void show_scores(Console *c, const json_t *row, int64_t step) {
    static const Figure figures[] = {
        {"val/loss", 4},         {"val/perplexity", 2},   {"eval/train_loss", 4},
        {"val/src_mlm_loss", 4}, {"val/trg_mlm_loss", 4}, {"val/cls_loss", 4},
        {"val/koleo_loss", 4},   {"val/xsim", 2, "%"},    {"xsim/average", 2, "%"}};
    buffer_printf(&c->line, "step %s", label_count(step).text);
    quote(c, row, figures, LENGTH(figures));
    c->evaluation.share = c->evaluation.told = NAN;
    emit(c, false);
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

static void show(Console *c, const json_t *row) {
    int64_t step = json_get_integer(row, "step");
    tally_add(&c->tally, row);
    if (json_object_get(row, "train/loss")) {
        show_training(c, row);
        advise(c);
    }
    if (json_object_get(row, "epoch/loss")) show_epoch(c, row, step);
    if (json_object_get(row, "eval/progress")) show_evaluation_progress(c, row, step);
    if (json_object_get(row, "val/loss") || json_object_get(row, "val/xsim") ||
        json_object_get(row, "xsim/average") || json_object_get(row, "eval/train_loss"))
        show_scores(c, row, step);
    if (json_object_get(row, "sample"))
        show_sample(c, json_bytes(json_object_get(row, "sample")), step);
    if (json_object_get(row, "message")) {
        text_append_visible(&c->line, json_bytes(json_object_get(row, "message")), false);
        emit(c, false);
    }
}

Console *console_open(const char *run_folder, const Config *config, Error *error) {
    Path path = path_join(run_folder, CONSOLE_FILE);
    const char *term = getenv("TERM");
    Console *c = malloc(sizeof *c);
    const int log = c ? open(path.text, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666) : -1;
    if (log < 0) {
        error_set_errno(error, FAILURE, "%s", path_short(path.text));
        free(c);
        return NULL;
    }
    *c = (Console){.config = config,
                   .path = path,
                   .log = log,
                   .terminal = isatty(STDERR_FILENO) && !(term && strcmp(term, "dumb") == 0),
                   .epoch_shown = -INFINITY,
                   .tally = tally_start(config),
                   .evaluation = {NAN, NAN}};
    pthread_mutex_init(&c->mutex, NULL);
    /* An earlier logger may have ended within a line. */
    char last;
    if (pread(log, &last, 1, lseek(log, 0, SEEK_END) - 1) == 1 && last != '\n')
        buffer_append(&c->unwritten, "\n", 1);
    return c;
}

void console_close(Console *c) {
    if (!c) return;
    close(c->log);
    pthread_mutex_destroy(&c->mutex);
    buffer_free(&c->line);
    buffer_free(&c->screen);
    buffer_free(&c->unwritten);
    free(c);
}

void console_recall(Console *c, const json_t *row) {
    tally_add(&c->tally, row);
    c->tally.shortage = (Shortage){0};
}

void console_show(Console *c, const json_t *rows) {
    pthread_mutex_lock(&c->mutex);
    for (size_t i = 0; i < json_array_size(rows); i++) show(c, json_array_get(rows, i));
    present(c);
    pthread_mutex_unlock(&c->mutex);
}

void console_refresh(Console *c) {
    pthread_mutex_lock(&c->mutex);
    if (clock_now() >= c->drawn + PULSE / 2) present(c);
    pthread_mutex_unlock(&c->mutex);
}

bool console_check(Console *c, Error *error) {
    write_log(c);
    errno = c->cause;
    return c->unwritten.size == 0 ||
           FAIL_ERRNO(error, FAILURE, "cannot write %s", path_short(c->path.text));
}

void console_finish(Console *c) {
    pthread_mutex_lock(&c->mutex);
    c->evaluation.share = NAN;
    if (c->terminal && c->worked) {
        draw_bar(c);
        fputc('\n', stderr);
    }
    c->finished = true;
    if (c->worked) {
        tally_summarize(&c->tally, &c->line);
        buffer_printf(&c->line, "  report: ");
        Path report = path_join(c->config->run.dir, "report.html");
        text_append_visible(&c->line, bytes_of(path_short(report.text)), false);
        emit(c, false);
    }
    present(c);
    pthread_mutex_unlock(&c->mutex);
}

void console_say(Console *c, const char *format, ...) {
    char line[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    if (!c) {
        say("%s", line);
        return;
    }
    pthread_mutex_lock(&c->mutex);
    text_append_visible(&c->line, bytes_of(line), false);
    emit(c, false);
    present(c);
    pthread_mutex_unlock(&c->mutex);
}
