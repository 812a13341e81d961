/* The models and batches that are timed, by name. */
#pragma once

#include "common/models/model.h"

typedef struct {
    const char *name, *title;
    ModelConfig model;
    int64_t batch;   /* samples of text, or pairs */
    int64_t seq_len; /* of a sample, or at most of a sentence */
    double lr;
    const Optimizer *optimizer; /* NULL is AdamW */
    bool conversations;         /* the text goes the way of those, with every token a target */
    bool small;                 /* enough for the CUDA emulator */
} Benchmark;

static inline bool takes_pairs(const Benchmark *benchmark) {
    return benchmark->model.objective->data == FORMAT_PAIRS;
}

#define BENCHMARK_NAMES "gpt2, baby, mexma, smollm2, qwen2, qwen3 or lora"
#define DEFAULT_BENCHMARK "gpt2"

/* Fails with BAD_INPUT on another name. */
bool benchmark_named(const char *name, bool small, Benchmark *benchmark, Error *error);

/* Small models of odd sizes, whose losses one device can check against another. Between them they
 * have dropout, and every layer of a language model. */
enum { CHECKED_MODELS = 2 };
Benchmark benchmark_for_checks(int index);
