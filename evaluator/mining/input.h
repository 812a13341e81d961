/* Reads the texts and the pairs that are mined or scored. A sentence that shows nothing is blank,
 * and is left out. Line breaks within a sentence become LF. Faulty input is BAD_INPUT, and so is
 * input with no sentence. */
#pragma once

#include "common/data/readers/corpus.h"
#include "evaluator/mining/pair_list.h"
#include "evaluator/mining/sentence_set.h"

/* Adds the lines of a file, or a field of its records. */
bool mining_read_text(const char *path, const ReadOptions *options, SentenceSet *set, Error *error);

/* Appends the pairs in their order, and adds their sentences to the sets. */
bool mining_read_pairs(const CorpusFiles *files, SentenceSet sets[SIDES], PairList *pairs,
                       Error *error);

/* Appends the pairs whose sentences the sets have, and counts the others in `missing`. */
bool mining_read_gold(const CorpusFiles *files, const SentenceSet sets[SIDES], PairList *pairs,
                      int64_t *missing, Error *error);
