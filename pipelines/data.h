#pragma once

#include "pipelines/plan/checks.h"

/* In the plan: a split's files once they are found, and its stores once those are checked. */
static inline Buffer *store_list(Checks *checks, int split) {
    return split == TRAIN ? &checks->plan.train : &checks->plan.val;
}

/* Finds the files that a split stands for, and opens them if they are raw. */
bool find_data(Checks *checks, int split, Error *error);
