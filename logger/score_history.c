#include "logger/score_history.h"

#include <math.h>

typedef struct {
    Score score;
    int64_t attempt, starts;
} Entry;

static Entry *entries(const ScoreHistory *h) {
    return (void *)h->scores.data;
}

static size_t entry_count(const ScoreHistory *h) {
    return h->scores.size / sizeof(Entry);
}

static void hold(json_t **place, json_t *row) {
    json_decref(*place);
    *place = json_incref(row);
}

void score_history_free(ScoreHistory *h) {
    buffer_free(&h->scores);
    hold(&h->initial, NULL);
    hold(&h->latest, NULL);
}

static void keep_since(ScoreHistory *h, int64_t starts) {
    size_t kept = 0;
    for (size_t i = 0; i < entry_count(h); i++)
        if (entries(h)[i].starts >= starts) entries(h)[kept++] = entries(h)[i];
    h->scores.size = kept * sizeof(Entry);
    if (kept > 0 && entries(h)->score.step == 0) return;
    h->changed |= h->initial != NULL;
    hold(&h->initial, NULL);
}

/* False if a later attempt has scored that step. */
static bool put(ScoreHistory *h, Entry entry) {
    size_t at = entry_count(h);
    while (at > 0 && entries(h)[at - 1].score.step >= entry.score.step) at--;
    if (at < entry_count(h) && entries(h)[at].score.step == entry.score.step) {
        if (entries(h)[at].attempt > entry.attempt) return false;
    } else {
        if (!buffer_extend(&h->scores, sizeof entry)) return false;
        memmove(entries(h) + at + 1, entries(h) + at, (entry_count(h) - at - 1) * sizeof entry);
    }
    entries(h)[at] = entry;
    return true;
}

void score_history_add(ScoreHistory *h, json_t *row, uint64_t input) {
    const Score score = {.step = json_get_integer(row, "step"),
                         .value = json_get_real(row, h->key)};
    if (isnan(score.value)) return;
    if (input && h->input && input != h->input) {
        keep_since(h, INT64_MAX);
        hold(&h->latest, NULL);
    }
    h->input = input;
    if (!put(h, (Entry){.score = score,
                        .attempt = json_get_integer(row, "attempt"),
                        .starts = h->starts}))
        return;
    if (score.step == 0) {
        hold(&h->initial, row);
        h->changed = false;
    }
    if (!h->undone && score.step < score_latest(h).step) return;
    hold(&h->latest, row);
    h->undone = false;
}

void score_history_resume(ScoreHistory *h, int64_t step) {
    h->starts++;
    h->undone = step < score_latest(h).step;
}

void score_history_forget(ScoreHistory *h) {
    keep_since(h, h->starts);
}

Score score_latest(const ScoreHistory *h) {
    return (Score){.step = json_get_integer(h->latest, "step"),
                   .value = json_get_real(h->latest, h->key)};
}

Score score_lowest(const ScoreHistory *h) {
    Score lowest = score_latest(h);
    for (size_t i = 0; i < entry_count(h); i++) {
        const Score score = entries(h)[i].score;
        if (score.value < lowest.value || (score.value == lowest.value && score.step < lowest.step))
            lowest = score;
    }
    return lowest;
}
