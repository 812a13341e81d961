#include "logger/report/run_summary.h"

#include "common/base/text.h"
#include "common/metrics/dedup_index.h"
#include "common/metrics/line_reader.h"
#include "logger/record_keys.h"

#include <math.h>

enum {
    MAX_CURVES = 3000,
    MAX_FACTS = 40,
    MAX_SAMPLES = 40,
    MAX_EVENTS = 100,
    LONGEST_NAME = 200,
    LONGEST_SAMPLE = 2000,
    LONGEST_MESSAGE = 400
};

/* The curves of a family share a number of stretches, at up to 50 bytes of the page each. */
enum { LANGUAGES, ERRORS, NORMS, PROCESSES, OTHERS };
static const struct {
    size_t shared, each;
} budgets[FAMILIES] = {[LANGUAGES] = {4000, 256},
                       [ERRORS] = {0, 1},
                       [NORMS] = {4000, 256},
                       [PROCESSES] = {3000, 256},
                       [OTHERS] = {18000, 1024}};

typedef struct {
    Series series;
    int family;
} Curve;

static int family_of(const char *name) {
    if (key_starts_with(name, "xsim/") && strcmp(name, "xsim/average") != 0) return LANGUAGES;
    if (key_starts_with(name, "xsim_errors/")) return ERRORS;
    if (key_starts_with(name, "norm/")) return NORMS;
    return key_starts_with(name, "memory/") || key_starts_with(name, "loader/") ? PROCESSES
                                                                                : OTHERS;
}

void digest_open(Digest *d, const Run *run) {
    *d = (Digest){.run = run,
                  .tally = tally_start(run->config),
                  .positions = json_object(),
                  .facts = json_object(),
                  .samples = json_array(),
                  .messages = json_array(),
                  .restarts = json_array(),
                  .attempts = json_object()};
}

void digest_close(Digest *d) {
    Curve *curves = (void *)d->curves.data;
    for (size_t i = 0; i < d->curves.size / sizeof *curves; i++)
        buffer_free(&curves[i].series.stretches);
    json_t *values[] = {d->positions, d->facts, d->samples, d->messages, d->restarts, d->attempts};
    for (size_t i = 0; i < sizeof values / sizeof(json_t *); i++) json_decref(values[i]);
    buffer_free(&d->curves);
    buffer_free(&d->name);
}

static Curve *find(const Digest *d, const char *name) {
    const json_t *position = json_object_get(d->positions, name);
    return position ? (Curve *)d->curves.data + json_integer_value(position) : NULL;
}

static void fit(const Digest *d, Curve *curve) {
    size_t limit = budgets[curve->family].shared / d->members[curve->family];
    if (limit > budgets[curve->family].each) limit = budgets[curve->family].each;
    series_limit(&curve->series, limit > 0 ? limit : 1);
}

const Series *digest_series(Digest *d, const char *name) {
    Curve *curve = find(d, name);
    if (curve) fit(d, curve);
    return curve && series_size(&curve->series) > 0 ? &curve->series : NULL;
}

/* `attempt` is the trainer's, or 0: what an earlier one logged from this step on no longer holds.
 */
static void add_point(Digest *d, const char *name, Point point, int64_t attempt) {
    Curve *curve = find(d, name);
    size_t count = d->curves.size / sizeof *curve;
    if (!curve && isfinite(point.value) && count < MAX_CURVES && strlen(name) <= LONGEST_NAME &&
        (curve = buffer_extend(&d->curves, sizeof *curve))) {
        *curve = (Curve){.family = family_of(name)};
        d->members[curve->family]++;
        json_object_set_new(d->positions, name, json_integer((json_int_t)count));
    }
    if (!curve) return;
    if (attempt > curve->series.attempt) {
        series_cut(&curve->series, point.step);
        curve->series.attempt = attempt;
    }
    if (isfinite(point.value)) series_put(&curve->series, point);
    d->curves.failed |= curve->series.stretches.failed;
    fit(d, curve);
}

static json_t *cut_text(const json_t *text, size_t longest) {
    Bytes whole = json_bytes(text), kept = text_cut(whole, longest);
    Buffer shown = {0};
    buffer_append(&shown, kept.data, kept.size);
    if (kept.size < whole.size) buffer_printf(&shown, "\u2026");
    json_t *string = json_valid_text(buffer_bytes(&shown));
    buffer_free(&shown);
    return string;
}

static int64_t step_at(const json_t *entries, size_t i) {
    return json_integer_value(json_array_get(json_array_get(entries, i), 0));
}

/* When there are too many, the one between the closest neighbours goes, so they stay spread out. */
static void add_sample(json_t *samples, int64_t step, const json_t *text) {
    size_t at = json_array_size(samples);
    while (at > 0 && step_at(samples, at - 1) > step) at--;
    if (at > 0 && step_at(samples, at - 1) == step) json_array_remove(samples, --at);
    json_array_insert_new(samples, at,
                          json_pack("[Io]", (json_int_t)step, cut_text(text, LONGEST_SAMPLE)));
    if (json_array_size(samples) <= MAX_SAMPLES) return;
    size_t crowded = 1;
    for (size_t i = 2; i < MAX_SAMPLES; i++)
        if (step_at(samples, i + 1) - step_at(samples, i - 1) <
            step_at(samples, crowded + 1) - step_at(samples, crowded - 1))
            crowded = i;
    json_array_remove(samples, crowded);
}

static void add_event(json_t *events, json_t *event) {
    json_array_append_new(events, event);
    if (json_array_size(events) > MAX_EVENTS) json_array_remove(events, 0);
}

static void add_restart(Digest *d, const json_t *row, int64_t step, const char *process) {
    add_event(d->restarts,
              json_pack("[IfsI]", (json_int_t)step, fmax(0, json_get_real(row, "time")), process,
                        (json_int_t)json_get_integer(row, "attempt")));
}

/* `begins` is for the record with which the tally took up a new attempt. */
static void follow_trainer(Digest *d, const json_t *row, int64_t step, bool begins) {
    const double time = json_get_real(row, "time");
    if (begins && d->tally.trainer.restarted) add_restart(d, row, step, "trainer-0");
    if (begins && !d->tally.trainer.restarted) d->launched = time;
    if (begins) d->clock.read = time;
    /* A run that starts from another's checkpoint has its first second there. */
    if (!json_object_get(row, "train/loss") && (!begins || find(d, TIME_CURVE))) return;
    d->clock.seconds += fmax(0, time - d->clock.read);
    d->clock.read = time;
    add_point(d, TIME_CURVE, (Point){step, d->clock.seconds}, json_get_integer(row, "attempt"));
}

/* Each role also has a new attempt whenever the user starts the run, and that is no restart. */
static void follow_other(Digest *d, const json_t *row, int64_t step) {
    char process[64];
    snprintf(process, sizeof process, "%.31s-%lld", json_get_text(row, "source"),
             (long long)json_get_integer(row, "instance"));
    const json_t *latest = json_object_get(d->attempts, process);
    const json_int_t attempt = json_get_integer(row, "attempt"),
                     before = json_integer_value(json_array_get(latest, 0));
    if (attempt < before) return;
    if (before > 0 && attempt > before && !d->tally.trainer.ended &&
        json_real_value(json_array_get(latest, 1)) >= d->launched)
        add_restart(d, row, step, process);
    json_object_set_new(d->attempts, process,
                        json_pack("[If]", attempt, fmax(0, json_get_real(row, "time"))));
}

/* The idle loaders of a run that trained nothing must not replace what was done at its last step.
 */
static void add_measure(Digest *d, const json_t *row, const char *key, Point point,
                        int64_t attempt) {
    const char *name = row_curve(row, key, &d->name);
    const Curve *idle = row_is_of_idle_loader(row) ? find(d, name) : NULL;
    if (!idle || idle->series.latest.step != point.step) add_point(d, name, point, attempt);
}

static bool is_plotted(const char *key) {
    static const char *const others[] = {"epoch", "eval/progress", "loader/batches", "val/tokens",
                                         "train/skipped"};
    for (size_t i = 0; i < LENGTH(others); i++)
        if (strcmp(key, others[i]) == 0) return false;
    return true;
}

static void add_fact(Digest *d, const char *key, json_t *value) {
    if (strlen(key) <= LONGEST_NAME &&
        (json_object_size(d->facts) < MAX_FACTS || json_object_get(d->facts, key)))
        json_object_set_new(d->facts, key,
                            json_is_number(value) ? json_incref(value)
                                                  : cut_text(value, LONGEST_MESSAGE));
}

bool digest_add(Digest *d, json_t *row, Error *error) {
    const int64_t step = row_step(row, &d->trained), known = d->tally.trainer.attempt,
                  attempt = row_is_from(row, "trainer") ? json_get_integer(row, "attempt") : 0;
    tally_add(&d->tally, row);
    d->time = fmax(d->time, json_get_real(row, "time"));
    if (row_is_from(row, "trainer"))
        follow_trainer(d, row, step, d->tally.trainer.attempt > known);
    else
        follow_other(d, row, step);

    const char *key;
    json_t *value;
    json_object_foreach (row, key, value) {
        if (key_is_stamp(key) || key_starts_with(key, "histogram/")) continue;
        if (strcmp(key, "sample") == 0)
            add_sample(d->samples, step, value);
        else if (strcmp(key, "message") == 0)
            add_event(d->messages,
                      json_pack("[Io]", (json_int_t)step, cut_text(value, LONGEST_MESSAGE)));
        else if (json_is_string(value) || key_starts_with(key, "plan/"))
            add_fact(d, key, value);
        else if (is_plotted(key))
            add_measure(d, row, key, (Point){step, json_measure(value)}, attempt);
    }
    const json_t *loss = json_object_get(row, "train/loss");
    bool broken = json_is_null(loss) || json_get_integer(row, "train/skipped") != 0 ||
                  json_is_null(json_object_get(row, "val/loss"));
    if (loss || broken) add_point(d, BROKEN_CURVE, (Point){step, broken ? 1 : NAN}, attempt);
    return !d->curves.failed || FAIL_MEMORY(error);
}

bool digest_read(Digest *d, const Run *run, Error *error) {
    Lines lines;
    bool ok = true;
    digest_open(d, run);
    lines_open(&lines, path_join(run->folder, METRICS_FILE).text);
    for (json_t *row; ok && (row = lines_next_row(&lines, INT64_MAX)); json_decref(row))
        ok = digest_add(d, row, error);
    lines_close(&lines);
    return ok && lines_check(&lines, error);
}
