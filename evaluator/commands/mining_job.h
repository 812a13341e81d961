/* What `mine`, `score` and `eval --mine` share: their options, and the way from two sets of
 * sentences to each sentence's nearest neighbours. */
#pragma once

#include "evaluator/commands/loaded_model.h"
#include "evaluator/mining/cached_vectors.h"
#include "evaluator/mining/input.h"
#include "evaluator/mining/output.h"
#include "evaluator/mining/retrieval.h"

/* Starts as MINING_JOB. */
typedef struct {
    LoadedModel loaded;
    const char *margin_name, *retrieval_name;
    const char *cache_name, *trg_prompt_name, *columns[SIDES]; /* or NULL */
    int64_t k;
    ReadOptions reading; /* of a file of sentences */
    double threshold;

    Margin margin;
    Retrieval retrieval;
    Cache cache;
    SentenceSet sides[SIDES];
    CachedVectors embedded[SIDES];
    Nearest nearest;
    PairList pairs;
} MiningJob;

// clang-format off
#define MINING_JOB {.loaded = LOADED, .margin_name = "ratio", .retrieval_name = "max", .k = 4, \
                    .threshold = -INFINITY}

#define THRESHOLD_OPTION(job) \
    {"threshold", "T", "Keep the pairs that score at least this (all)", \
     .real = &(job).threshold, .min = -1e30, .max = 1e30}
#define RETRIEVAL_OPTION(job) \
    {"retrieval", "NAME", "max, forward or intersection (max)", .text = &(job).retrieval_name}
#define COLUMN_OPTIONS(job) \
    {"src-column", "NAME", "The sources' column or member, or its number (src)", \
     .text = &(job).columns[0]}, \
    {"trg-column", "NAME", "The targets', likewise (trg)", .text = &(job).columns[1]}
#define MINING_OPTIONS(job) \
    MARGIN_OPTIONS((job).margin_name, (job).k), \
    {"cache", "DIR", "Where embeddings are kept, or none (~/.cache/millrace/embeddings)", \
     .text = &(job).cache_name}, \
    SENTENCE_OPTIONS((job).reading), \
    {"skip-bad-rows", .help = "Pass over lines and records that cannot be read", \
     .flag = &(job).reading.skip_bad_rows}, \
    BASE_OPTION((job).loaded), \
    POOLING_OPTIONS((job).loaded), \
    {"trg-prompt-name", "NAME", "Another prompt for the targets (the same)", \
     .text = &(job).trg_prompt_name}, \
    DEVICE_OPTIONS((job).loaded.device_options, "fp32")
// clang-format on

/* Checks the options, and opens the model's files. `inputs` are all the paths that will be read. */
bool mining_job_open(MiningJob *job, const char *model, const char *const *inputs, int count,
                     Error *error);
void mining_job_close(MiningJob *job);

/* Fills `sides` from a file each. */
bool mining_job_read_texts(MiningJob *job, const char *const paths[SIDES], Error *error);

/* How files of pairs are read, which borrows `inputs`. */
CorpusFiles mining_job_pair_files(const MiningJob *job, const Inputs *inputs, bool aligned);

/* Embeds `sides`, and fills `nearest`. */
bool mining_job_search(MiningJob *job, Error *error);

/* The same, and then fills `pairs` by the job's retrieval. */
bool mining_job_mine(MiningJob *job, Error *error);
