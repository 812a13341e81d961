/* Which samples are held out from training: one at random from each of as many equal strata, which
 * needs no table, or those that a split by content lists. These are pure functions, and stored runs
 * depend on every value. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct Holdout {
    int64_t samples, held; /* held <= samples */
    uint64_t key;
    int64_t left_out; /* neither held nor kept */
    /* Borrowed, in rising order: those held, and those held or left out. NULL for strata. */
    const int64_t *held_list, *skipped_list;
    const struct Holdout *parts; /* borrowed: the strata of sources that lie end to end; or NULL */
    size_t part_count;
} Holdout;

static inline int64_t holdout_kept_count(const Holdout *holdout) {
    return holdout->samples - holdout->held - holdout->left_out;
}

/* `amount` is a fraction below 1, which holds out at least one, or else a count. */
Holdout holdout_of(int64_t samples, double amount, int64_t seed);

/* Of several sources, each with strata of its own. */
Holdout holdout_join(const Holdout *parts, size_t count, int64_t seed);

/* The index-th sample that is held out, and the index-th that is kept, both in rising order. */
int64_t holdout_held(const Holdout *holdout, int64_t index);
int64_t holdout_kept(const Holdout *holdout, int64_t index);

/* How many of the samples before this one are held out, or else are kept. */
int64_t holdout_count_before(const Holdout *holdout, bool held, int64_t sample);

/* Only for the strata of one source. */
bool holdout_has(const Holdout *holdout, int64_t sample);

/* The windows of seq_len + 1 tokens in a run of tokens. Neighbours share a token, except where some
 * are held out. */
typedef struct {
    int64_t tokens, seq_len, stride;
    Holdout holdout;
} Windows;

Windows windows_of(int64_t tokens, int64_t seq_len, double holdout, int64_t seed);

/* A subset of the samples, spread evenly over those that are held out or those that are kept. */
typedef struct {
    Holdout holdout;
    bool held;
    int64_t count;
} Selection;

Selection selection_of(Holdout holdout, bool held, int64_t most);
int64_t selection_at(const Selection *selection, int64_t index);
