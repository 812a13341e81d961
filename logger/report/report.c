/* The page is page.html, filled with its style, its scripts, and the runs as JSON. */
#include "logger/report/report.h"

#include "common/base/files.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "common/config/keys.h"
#include "logger/derived_files.h"
#include "logger/record_keys.h"

#include <math.h>
#include <unistd.h>

/* The files beside this one; make/logger.mk turns them into strings. */
extern const char report_page_html[], report_page_css[], report_chart_js[], report_page_js[];

/* Seconds between rewrites, at the least. */
static const double interval = 5;

void markup_append_text(Buffer *out, const char *text) {
    Buffer visible = {0};
    text_append_visible(&visible, bytes_of(text), false);
    for (Bytes rest = buffer_bytes(&visible); rest.size > 0;) {
        int32_t code = text_next(&rest);
        if (code == '<' || code == '>' || code == '&' || code == '"')
            buffer_printf(out, "&#%d;", code);
        else /* XML has no place for these two. */
            text_append_character(out, code == 0xfffe || code == 0xffff ? -1 : code);
    }
    out->failed |= visible.failed;
    buffer_free(&visible);
}

const char *report_label(const Digest *runs, size_t count, size_t which) {
    const Run *run = runs[which].run;
    const char *name = run->config->log.name;
    for (size_t i = 0; i < count; i++)
        if (i != which && strcmp(runs[i].run->config->log.name, name) == 0)
            return path_short(run->folder);
    return *name ? name : path_name(run->folder);
}

static void put_text(Buffer *out, const char *name, const char *text) {
    buffer_printf(out, "\"%s\":", name);
    json_append_text(out, bytes_of(text));
    buffer_printf(out, ",");
}

static void put_number(Buffer *out, const char *name, double number) {
    if (isfinite(number)) buffer_printf(out, "\"%s\":%.15g,", name, number);
}

/* A "<" can only be inside a string, where it could end the script element. */
static void put_json(Buffer *out, const char *name, const json_t *value) {
    Buffer text = {0};
    json_append_value(&text, value);
    buffer_printf(out, "\"%s\":", name);
    for (const char *c = buffer_text(&text); *c; c++)
        buffer_append(out, *c == '<' ? "\\u003c" : c, *c == '<' ? 6 : 1);
    buffer_printf(out, ",");
    out->failed |= text.failed;
    buffer_free(&text);
}

static void put_config(Buffer *out, const Config *config) {
    json_t *all = json_object();
    Buffer value = {0};
    for (const Key *key = config_keys; key < config_keys + config_key_count; key++) {
        buffer_clear(&value);
        key_write_value(key, config, &value);
        json_object_set_new(all, key->name, json_valid_text(buffer_bytes(&value)));
    }
    put_json(out, "config", all);
    json_decref(all);
    buffer_free(&value);
}

/* [step, value] for each point, the latest first and then all in order. A stretch of several adds
 * its lowest and highest, their steps counted from its own. */
static void append_series(Buffer *out, const Series *series, bool latest_only) {
    buffer_printf(out, "[[%lld,%.6g]", (long long)series->latest.step, series->latest.value);
    for (size_t i = 0; !latest_only && i < series_size(series); i++) {
        const Stretch *s = &series_stretches(series)[i];
        double step = round(s->mean_step);
        buffer_printf(out, ",[%.0f,%.5g", step, s->mean);
        if (s->low.value < s->high.value)
            buffer_printf(out, ",%.0f,%.5g,%.0f,%.5g", (double)s->low.step - step, s->low.value,
                          (double)s->high.step - step, s->high.value);
        buffer_printf(out, "]");
    }
    buffer_printf(out, "]");
}

static void append_run(Buffer *out, Digest *d, const char *label) {
    const Tally *t = &d->tally;
    const int status = run_exit_status(d->run->folder);
    buffer_printf(out, "{");
    put_text(out, "name", label);
    if (run_is_live(d->run))
        put_number(out, "secondsLeft", fmax(0, tally_seconds_left(t)));
    else if (status >= 0)
        put_number(out, "status", status);
    put_number(out, "time", d->time);
    put_number(out, "step", (double)t->step);
    put_number(out, "steps", (double)d->run->config->train.steps);
    put_number(out, "seconds", t->seconds);
    put_number(out, "smoothedLoss", t->loss);
    put_number(out, "tokensPerSecond", t->tokens / t->seconds);
    put_number(out, "bestLoss", t->validation.best);
    put_number(out, "bestStep", (double)t->validation.best_step);
    if (t->shortage.needed > 0) {
        Buffer advice = {0};
        shortage_describe(&t->shortage, path_short(d->run->folder), &advice);
        put_text(out, "advice", buffer_text(&advice));
        buffer_free(&advice);
    }
    put_json(out, "facts", d->facts);
    put_json(out, "samples", d->samples);
    put_json(out, "messages", d->messages);
    put_json(out, "restarts", d->restarts);
    put_config(out, d->run->config);

    const char *name, *separator = "";
    const json_t *position;
    buffer_printf(out, "\"curves\":[");
    json_object_foreach (d->positions, name, position) {
        const Series *series = digest_series(d, name);
        if (!series) continue;
        buffer_printf(out, "%s\n[", separator);
        json_append_text(out, bytes_of(name));
        buffer_printf(out, ",");
        append_series(out, series, key_starts_with(name, "xsim_errors/"));
        buffer_printf(out, "]");
        separator = ",";
    }
    buffer_printf(out, "]}");
}

static void fill(Buffer *out, Bytes slot, Digest *runs, size_t count) {
    if (bytes_equal(slot, "style")) buffer_printf(out, "%s", report_page_css);
    if (bytes_equal(slot, "script")) buffer_printf(out, "%s\n%s", report_chart_js, report_page_js);
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && (bytes_equal(slot, "title") || bytes_equal(slot, "runs")))
            buffer_printf(out, ", ");
        if (bytes_equal(slot, "title")) markup_append_text(out, report_label(runs, count, i));
        if (bytes_equal(slot, "runs")) append_run(out, &runs[i], report_label(runs, count, i));
    }
}

static void append_page(Digest *runs, size_t count, Buffer *out) {
    const char *rest = report_page_html;
    for (const char *open, *close; (open = strstr(rest, "{{")) && (close = strstr(open, "}}"));) {
        buffer_append(out, rest, (size_t)(open - rest));
        fill(out, (Bytes){open + 2, (size_t)(close - open - 2)}, runs, count);
        rest = close + 2;
    }
    buffer_printf(out, "%s", rest);
}

bool report_check_paths(const char *page, const char *plot, Error *error) {
    static const Signature html = {.start = "<!doctype html>", .mark = " \u00b7 Millrace</title>"},
                           svg = {.start = "<svg ",
                                  .mark = " .val{stroke-width:2;stroke-dasharray:"};
    return derived_check(page, &html, error) && derived_check(plot, &svg, error);
}

/* The page is on disk before the plot takes its name, so that a full disk changes neither. */
static bool replace_both(const char *page, Bytes html, const char *plot, Bytes svg, Error *error) {
    NewFile file;
    if (!report_check_paths(page, plot, error) || !new_file_open(&file, page, error)) return false;
    const int descriptor = fileno(file.stream);
    const bool ok = ((file_write_all(descriptor, html) && fsync(descriptor) == 0) ||
                     FAIL_ERRNO(error, FAILURE, "cannot write %s", path_short(page))) &&
                    file_replace(plot, svg, error) && new_file_commit(&file, error);
    new_file_discard(&file);
    return ok;
}

bool report_write(Digest *runs, size_t count, const char *page, const char *plot, Error *error) {
    Buffer html = {0}, svg = {0};
    append_page(runs, count, &html);
    plot_loss(runs, count, &svg);
    bool ok = html.failed || svg.failed
                  ? FAIL_MEMORY(error)
                  : replace_both(page, buffer_bytes(&html), plot, buffer_bytes(&svg), error);
    buffer_free(&html);
    buffer_free(&svg);
    return ok;
}

typedef struct {
    Digest digest;
    bool changed;
    double due;
} Report;

static bool report_check(const Run *run, Error *error) {
    return report_check_paths(path_join(run->folder, REPORT_FILE).text,
                              path_join(run->folder, PLOT_FILE).text, error);
}

static bool report_open(void *state, const Run *run, Error *error) {
    Report *r = state;
    (void)error;
    digest_open(&r->digest, run);
    return true;
}

static bool report_add(void *state, json_t *row, Error *error) {
    Report *r = state;
    r->changed = true;
    return digest_add(&r->digest, row, error);
}

static bool report_flush(void *state, bool last, Error *error) {
    Report *r = state;
    const char *folder = r->digest.run->folder;
    const Path page = path_join(folder, REPORT_FILE), plot = path_join(folder, PLOT_FILE);
    const double start = clock_now();
    const bool removed = r->due > 0 && !path_exists(page.text);
    if (!last && !removed && (!r->changed || start < r->due)) return true;
    bool ok = report_write(&r->digest, 1, page.text, plot.text, error);
    /* At most a hundredth of the time goes on this. */
    r->due = start + fmax(interval, fmin(60, 100 * (clock_now() - start)));
    r->changed = false;
    return ok;
}

static void report_close(void *state) {
    Report *r = state;
    digest_close(&r->digest);
}

const Sink report_sink = {.name = "report",
                          .remedy = "report",
                          .lock = "report.lock",
                          .size = sizeof(Report),
                          .check = report_check,
                          .open = report_open,
                          .write = report_add,
                          .flush = report_flush,
                          .close = report_close};
