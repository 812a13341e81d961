/* The records of a store of sentence pairs, and its description. A record is an int32 length for
 * each of its two or three sequences, then their ids. A hard negative's length may be 0. */
#pragma once

#include "common/data/stores/pair_columns.h"

#define PAIRS_KIND "pairs"

/* Of records, each with several sequences together: the sum, the most, and the sum of squares. */
typedef struct {
    int64_t tokens, longest;
    double squares;
} PairLengths;

typedef struct {
    int64_t count;
    PairLengths sides;
    PairLengths all;  /* bounds those with a third sequence, for which a side may stand in */
    uint64_t content; /* a hash of the records in order */
    uint64_t tokenizer;
    int64_t vocabulary;
    Specials specials;
    PairColumns columns;

    bool with_extra; /* not stored: the run's samples have a third sequence */
} PairSummary;

/* Views of a valid record's sequences. The third is empty where it has none. */
void pair_sequences(const PairSummary *summary, Bytes record, Bytes sequences[MOST_SEQUENCES]);

bool pair_is_valid(const PairSummary *summary, Bytes record);

void pair_summary_add(PairSummary *summary, Bytes record);

/* Of the stores that the two describe, one after the other. */
void pair_summary_join(PairSummary *summary, const PairSummary *next);

/* NULL if memory has run out. */
json_t *pair_summary_json(const PairSummary *summary);

/* Of a store of so many bytes. False if the description is damaged. */
bool pair_summary_read(PairSummary *summary, const json_t *description, int64_t bytes);
