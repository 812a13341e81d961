/* Holding pairs out by content, so that no sentence of theirs is trained on. It takes pairs that
 * share no sentence, then whole groups of connected pairs, small ones first. Only where those are
 * too few does it cut into a group, and leave out the pairs along the cut. Stored runs depend on
 * every value here. */
#pragma once

#include "common/data/stores/holdout.h"
#include "common/data/stores/pair_graph.h"

/* Starts as {0}. */
typedef struct {
    Holdout wanted;  /* by position; it is the result if no sentence is repeated */
    int64_t longest; /* sentences are compared as cut to this many ids */
    uint64_t key;    /* a hash of all that decides the split */
    Buffer held, skipped;
    int64_t connected; /* of those held, the ones that were not found to stand alone */
} PairSplit;

PairSplit pair_split_of(Holdout wanted, int64_t longest, uint64_t content);
void pair_split_free(PairSplit *split);

/* Needs 0 < wanted.held < wanted.samples, and 16 bytes a pair on the disk of `near`. It holds out
 * none if any would cost too much training data. */
bool pair_split_make(PairSplit *split, PairStream stream, const char *near, Error *error);

/* The result borrows from the split. */
Holdout pair_split_holdout(const PairSplit *split);

/* Appends a line for each way in which it is not what was wanted. */
void pair_split_append_notes(const PairSplit *split, Buffer *notes);

/* A cache of the split. Loading is false unless the folder has a valid one. */
#define SPLIT_EXTENSION ".split"
bool pair_split_load(PairSplit *split, const char *folder);
bool pair_split_save(const PairSplit *split, const char *folder, Error *error);
