/* How much of each side of some pairs their tokenizer has no piece for. */
#pragma once

#include "common/data/stores/pair_store.h"

/* Starts as {0}. */
typedef struct {
    int64_t tokens[SIDES], unknown[SIDES];
} Coverage;

void coverage_add(Coverage *coverage, const Bytes sides[SIDES], int32_t unknown);

/* Adds some of a store's pairs, spread evenly. */
bool coverage_sample(Coverage *coverage, PairStore *store, Error *error);

/* Fails on a share of unknown tokens that would spoil training. */
bool coverage_check(const Coverage *coverage, const char *name, Error *error);

/* States a share that is not negligible. */
void coverage_remark(const Coverage *coverage, const char *name);
