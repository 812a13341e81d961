/* The worst mistakes of xSIM as text, for the log of a run. A mistake is the worse the further the
 * cosine of the pick lies above that of the translation. */
#pragma once

#include "common/tokenizer/tokenizer.h"
#include "evaluator/xsim.h"

enum { MOST_MISTAKES = 10 };

/* The sentences that were searched. */
typedef struct {
    const char *language; /* "" where it is not known */
    const Rows *queries, *candidates;
    const Tokenizer *tokenizer; /* where the rows are ids, and NULL where they are text */
} SearchedRows;

/* Starts as {0}, but for `searches`. */
typedef struct {
    int64_t searches; /* that will be added; each gets an equal share of the places, or one */
    int count;
    struct {
        double excess;
        Buffer line;
    } worst[MOST_MISTAKES];
} Mistakes;

void mistakes_free(Mistakes *mistakes);

/* Keeps the worst of one search, with no pick twice. A pick is left out if it reads the same as the
 * translation, or is the translation of a sentence that reads the same as the query. */
void mistakes_add(Mistakes *mistakes, const XsimPicks *picks, const SearchedRows *rows);

/* Adds mistakes/NAME: a header, and a line of tab-separated fields for each, the worst first. */
bool mistakes_put(const Mistakes *mistakes, const char *name, json_t *results, Error *error);
