/* Progress on standard error: a bar on a terminal, and plain lines elsewhere. logs/console.log
 * gets the plain lines either way. */
#include "logger/sink.h"

#include "common/base/process.h"
#include "common/base/text.h"
#include "logger/tally.h"

#include <math.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* Seconds between drawings of the bar, and between plain lines on one evaluation's progress. */
static const double frame = 0.05, evaluation_interval = 30;

typedef struct {
    const Config *config;
    FILE *log;
    bool terminal, bar_shown, worked;
    double drawn, epoch_shown;
    Tally tally;
    struct {
        double share, told; /* NaN while none is under way */
    } evaluation;
    int64_t advised; /* the number of loaders that was last called too few */
    Buffer line;
} Console;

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
    c->bar_shown = true;
    c->drawn = clock_now();
}

/* Emits `c->line`. On a terminal it goes above the bar, or with `routine` only to the log. */
static void emit(Console *c, bool routine) {
    const char *text = buffer_text(&c->line);
    fprintf(c->log, "%s\n", text);
    if (!c->terminal || !routine) fprintf(stderr, "%s%s\n", c->bar_shown ? "\r\033[K" : "", text);
    if (c->terminal && (c->worked || c->bar_shown) && (!routine || clock_now() >= c->drawn + frame))
        draw_bar(c);
    buffer_clear(&c->line);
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

/* As one word of a shell command. */
static void append_word(Buffer *out, const char *word) {
    bool plain = word[strspn(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                   "0123456789/._-+=,@")] == '\0';
    if (!plain) buffer_printf(out, "'");
    for (size_t size; *word; word += size + (word[size] != '\0')) {
        size = strcspn(word, "'");
        text_append_visible(out, (Bytes){word, size}, false);
        if (word[size]) buffer_printf(out, "'\\''");
    }
    if (!plain) buffer_printf(out, "'");
}

static void advise(Console *c) {
    Shortage shortage;
    if (!tally_shortage(&c->tally, &shortage) || shortage.loaders <= c->advised) return;
    c->advised = shortage.loaders;
    buffer_printf(&c->line,
                  "Data is the bottleneck: the trainer waits for it %.0f%% of the time. "
                  "To add loaders: millrace scale ",
                  100 * shortage.share);
    append_word(&c->line, path_short(c->config->run.dir));
    buffer_printf(&c->line, " %lld", (long long)shortage.needed);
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
    if (c->terminal) draw_bar(c);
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
    *c = (Console){&role->config,
                   log,
                   isatty(STDERR_FILENO) && !(term && strcmp(term, "dumb") == 0),
                   .epoch_shown = -INFINITY,
                   .tally = tally_start(&role->config),
                   .evaluation = {NAN, NAN}};
    return c;
}

static void console_close(void *state) {
    Console *c = state;
    c->evaluation.share = NAN;
    if (c->bar_shown) {
        draw_bar(c);
        fputc('\n', stderr);
    }
    if (c->worked) {
        tally_summarize(&c->tally, &c->line);
        fputs(buffer_text(&c->line), c->log);
        fputs(buffer_text(&c->line), stderr);
    }
    fclose(c->log);
    buffer_free(&c->line);
    free(c);
}

const Sink console_sink = {console_open, console_write, console_close};
