/* An ordered map (see ordered_map.h) whose jobs are the chunks of a corpus. */
#pragma once

#include "common/data/readers/corpus.h"

typedef struct {
    void *context;
    size_t job_size; /* each thread has one job, which starts as zeros and is reused */
    bool (*work)(const void *context, Chunk *chunk, void *job, Error *error);
    bool (*write)(void *context, const Chunk *chunk, const void *job, Error *error);
    void (*release)(void *job); /* frees what a job holds */
} CorpusMap;

/* Uses `threads` threads, or with 0 all cores. `tokenizer` is as a CorpusReader takes it. */
bool corpus_map_run(const CorpusMap *map, const CorpusFiles *files, const Tokenizer *tokenizer,
                    int threads, Error *error);
