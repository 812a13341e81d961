#include "common/data/stores/unknown_tokens.h"

#include "common/base/number.h"
#include "common/data/stores/holdout.h"

#include <math.h>

#define REMEDY                                                                                     \
    ", since the tokenizer lacks their characters; use one that knows the language, or make one "  \
    "with unigram:N"

static const double negligible_percent = 0.5;
static const char *const side_names[SIDES] = {"sources", "targets"};

void unknown_tokens_add(UnknownTokens *c, int side, Bytes ids, const Specials *specials) {
    for (int64_t i = specials->framing.before; i < id_count(ids) - specials->framing.after; i++) {
        c->tokens[side]++;
        c->unknown[side] += ids_of(ids)[i] == specials->unknown;
    }
}

void unknown_tokens_join(UnknownTokens *c, const UnknownTokens *more) {
    for (int side = 0; side < SIDES; side++) {
        c->tokens[side] += more->tokens[side];
        c->unknown[side] += more->unknown[side];
        c->bytes[side] += more->bytes[side];
        c->unknown_bytes[side] += more->unknown_bytes[side];
    }
}

bool unknown_tokens_sample(UnknownTokens *c, PairStore *store, Error *error) {
    enum { SAMPLED_PAIRS = 2000 };
    const Selection chosen =
        selection_of((Holdout){.samples = store->summary.count}, false, SAMPLED_PAIRS);
    for (int64_t i = 0; i < chosen.count; i++) {
        Bytes sides[SIDES];
        if (!pair_store_read(store, selection_at(&chosen, i), sides, error)) return false;
        for (int side = 0; side < SIDES; side++)
            unknown_tokens_add(c, side, sides[side], &store->summary.specials);
    }
    return true;
}

static double percent(const UnknownTokens *c, int side) {
    return c->tokens[side] > 0 ? 100 * (double)c->unknown[side] / (double)c->tokens[side] : 0;
}

bool unknown_tokens_check(const UnknownTokens *c, const char *name, Error *error) {
    const int side = percent(c, 1) > percent(c, 0);
    if (percent(c, side) > UNKNOWN_REFUSED_PERCENT)
        return FAIL(error, BAD_INPUT, "%s: %.0f%% of the %s' tokens are <unk>" REMEDY,
                    path_short(name), percent(c, side), side_names[side]);
    for (int i = 0; i < SIDES; i++)
        if (2 * c->unknown_bytes[i] > c->bytes[i])
            return FAIL(error, BAD_INPUT, "%s: most of the %s' text becomes <unk>" REMEDY,
                        path_short(name), side_names[i]);
    return true;
}

void unknown_tokens_print_notes(const UnknownTokens *c, const char *name) {
    for (int side = 0; side < SIDES; side++)
        if (percent(c, side) >= negligible_percent)
            say("note: %s: %.1f%% of the %s' tokens are <unk>", path_short(name), percent(c, side),
                side_names[side]);
}

static double unknown_percent(int64_t unknown, int64_t bytes) {
    return bytes > 0 ? fmin(100, 100 * (double)unknown / (double)bytes) : 0;
}

bool unknown_bytes_check(int64_t unknown, int64_t bytes, const char *name, Error *error) {
    return unknown_percent(unknown, bytes) <= UNKNOWN_REFUSED_PERCENT ||
           FAIL(
               error, BAD_INPUT,
               "%s: %.0f%% of the text is unknown to the tokenizer, and would be dropped or become "
               "<unk>; use one that knows the language, or make one with bpe:N",
               path_short(name), unknown_percent(unknown, bytes));
}

void unknown_bytes_print_note(int64_t unknown, int64_t bytes, const char *name) {
    if (unknown > 0)
        say("note: %s: %s of its bytes (%.2g%%) are unknown to the tokenizer", path_short(name),
            label_count(unknown).text, unknown_percent(unknown, bytes));
}
