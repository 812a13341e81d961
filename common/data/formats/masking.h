/* Making micro-batches. A pair's masks are a pure function of its key, and stored runs depend on
 * them. */
#pragma once

#include "common/data/formats/samples.h"
#include "common/tokenizer/tokenizer.h"

typedef struct {
    bool masks;                  /* otherwise a pair has only its lengths and tokens */
    double probabilities[SIDES]; /* with both 0, nothing is masked and every token is a target */
    int64_t longest;             /* a sentence is cut to this, and keeps its suffix */
    int64_t vocabulary;
    Specials specials;
} Masking;

/* The arrays of a Samples, owned. Starts as {0}. */
enum { ARRAY_LENGTHS, ARRAY_TOKENS, ARRAY_LABELS, ARRAY_MASKED, SAMPLE_ARRAYS };
extern const char *const sample_array_names[SAMPLE_ARRAYS];

typedef struct {
    Buffer arrays[SAMPLE_ARRAYS];
} SampleBuffers;

void samples_clear(SampleBuffers *buffers);
void samples_free(SampleBuffers *buffers);
/* Fails if memory has run out. */
bool samples_check(const SampleBuffers *buffers, Error *error);
bool samples_add_pair(SampleBuffers *buffers, const Masking *masking, const Bytes sides[SIDES],
                      uint64_t key, Error *error);
/* After a pair: the third sequence that pair_store_read_all gave. An empty one adds nothing. */
bool samples_add_extra(SampleBuffers *buffers, Bytes extra, Error *error);
Samples samples_of(const SampleBuffers *buffers, int64_t count);
