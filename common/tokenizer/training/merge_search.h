/* Learns BPE's merges from words (Sennrich et al., 2016). Each merges the most frequent pair of
 * neighbouring tokens; of equals, the one with the lowest ids, as in the tokenizers library. */
#pragma once

#include "common/tokenizer/training/word_counts.h"

/* Starts as {0}, and is freed after a failure too. */
typedef struct {
    Buffer symbols, words; /* the ids of all the words, and where each lies among them */
    Buffer pairs, slots;   /* every pair that has occurred, and a hash table of index + 1 */
    Buffer places;         /* linked lists of the words in which each pair has occurred */
    uint32_t free_places;
    Buffer heap, grown; /* pairs by their counts; those that the current merge has added to */
} MergeSearch;

/* `byte_ids` has the id of each byte. */
bool merge_search_start(MergeSearch *search, const WordCounts *words, const int32_t byte_ids[256],
                        Error *error);
void merge_search_free(MergeSearch *search);

/* The ids of the next pair to merge. False when no word has two tokens left. */
bool merge_search_best(MergeSearch *search, int32_t pair[2]);

/* Replaces that pair by one id, everywhere. */
bool merge_search_apply(MergeSearch *search, const int32_t pair[2], int32_t merged, Error *error);
