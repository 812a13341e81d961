#include "trainer/checkpoint/scores.h"

#include "common/base/json.h"
#include "common/base/number.h"

#include <math.h>

enum { SCORES_VERSION = 1 };

static const PastScore *past(const Scores *s) {
    return (const void *)s->history.data;
}

static size_t past_count(const Scores *s) {
    return s->history.size / sizeof(PastScore);
}

bool scores_write(const Scores *s, const char *run, Error *error) {
    /* As text, since a value must read back to the bit, and may be NaN. */
    json_t *history = json_array();
    for (size_t i = 0; i < past_count(s); i++)
        json_array_append_new(history, json_pack("[Is]", (json_int_t)past(s)[i].step,
                                                 label_real(past(s)[i].value).text));
    json_t *tasks = json_object();
    for (int t = 0; t < TASK_COUNT; t++)
        json_object_set_new(tasks, task_names[t], json_integer(s->scored[t]));
    json_t *scores =
        json_pack("{si so sI sb sf ss so}", "version", SCORES_VERSION, "tasks", tasks, "best_step",
                  (json_int_t)s->best.step, "best_resumable", s->best.resumable, "best_value",
                  s->best_value, "basis", label_hash(s->basis).text, "history", history);
    json_object_set_new(scores, "best_exact", json_string(label_real(s->best_value).text));
    if (s->former.step >= 0)
        json_object_set_new(scores, "former",
                            json_pack("{sI sb}", "step", (json_int_t)s->former.step, "resumable",
                                      s->former.resumable));
    return json_write_new(path_join(run, SCORES_FILE).text, scores, error);
}

bool scores_read(Scores *s, const char *run, Error *error) {
    *s = (Scores){.best = {.step = -1}, .former = {.step = -1}};
    for (int t = 0; t < TASK_COUNT; t++) s->scored[t] = -1;
    Path path = path_join(run, SCORES_FILE);
    if (!path_exists(path.text)) return true;
    json_auto_t *scores = json_read_versioned(path.text, SCORES_VERSION, error);
    if (!scores) return false;
    /* The first runs stored one step for all tasks. */
    const json_t *tasks = json_object_get(scores, "tasks");
    for (int t = 0; t < TASK_COUNT; t++)
        if (!tasks || json_object_get(tasks, task_names[t]))
            s->scored[t] =
                tasks ? json_get_integer(tasks, task_names[t]) : json_get_integer(scores, "scored");
    s->best = (CheckpointId){.step = json_get_integer(scores, "best_step"),
                             .resumable = json_is_true(json_object_get(scores, "best_resumable"))};
    s->best_value = json_get_real(scores, "best_value");
    /* A number is written with 15 digits, which would let a resume break a tie. */
    if (!isnan(s->best_value) && *json_get_text(scores, "best_exact"))
        s->best_value = strtod(json_get_text(scores, "best_exact"), NULL);
    const json_t *former = json_object_get(scores, "former");
    if (former)
        s->former = (CheckpointId){.step = json_get_integer(former, "step"),
                                   .resumable = json_is_true(json_object_get(former, "resumable"))};
    s->basis = json_get_hash(scores, "basis");
    const json_t *history = json_object_get(scores, "history");
    for (size_t i = 0; i < json_array_size(history); i++) {
        json_int_t step;
        const char *value;
        if (json_unpack(json_array_get(history, i), "[Is]", &step, &value) == 0)
            buffer_append(&s->history, &(PastScore){.step = step, .value = strtod(value, NULL)},
                          sizeof(PastScore));
    }
    if (isnan(s->best_value))
        return FAIL(
            error, BAD_INPUT,
            "%s has no best_value; restore the file, or remove it to forget the best checkpoint",
            path_short(path.text));
    return buffer_check(&s->history, error);
}

Tasks scores_lacking(const Scores *s, int64_t step) {
    Tasks lacking = 0;
    for (int t = 0; t < TASK_COUNT; t++) lacking |= s->scored[t] < step ? 1U << t : 0;
    return lacking;
}

void scores_offer_best(Scores *s, CheckpointId id, double value) {
    const bool better = value < s->best_value || (value == s->best_value && id.step < s->best.step);
    if (!isfinite(value) || (s->best.step >= 0 && !better)) return;
    s->best = id;
    s->best_value = value;
}

void scores_rewind(Scores *s, int64_t step) {
    while (past_count(s) > 0 && past(s)[past_count(s) - 1].step > step)
        s->history.size -= sizeof(PastScore);
}

int64_t scores_since_best(const Scores *s, const Intervals *intervals, int64_t step) {
    double best = INFINITY;
    int64_t stalled = 0;
    for (size_t i = 0; i < past_count(s) && past(s)[i].step <= step; i++) {
        /* An earlier end of the run was scored too, which an unbroken run would not have. */
        if (!step_is_evaluated(intervals, past(s)[i].step)) continue;
        const bool better = past(s)[i].value < best - intervals->config->eval.min_delta;
        if (better) best = past(s)[i].value;
        stalled = better ? 0 : stalled + 1;
    }
    return stalled;
}
