/* What the commands share: a model that a user named, on the device that they chose. */
#pragma once

#include "common/base/options.h"
#include "common/checkpoint/model_load.h"
#include "common/run/role_device.h"

/* Starts as LOADED. */
typedef struct {
    Compute compute;
    Model model;
    Device *device;
    Instance instance;
} Loaded;

// clang-format off
/* fp32 unless asked, so that a model scores the same on any device. */
#define LOADED {{"auto", "fp32", AUTO, .cpu_setting = "--device cpu"}}

#define THREADS_OPTION(count) \
    {"threads", "N", "CPU threads (one per core)", .integer = &(count), .min = 1, .max = 1024}
#define DEVICE_OPTIONS(c) \
    {"device", "NAME", "auto, cpu, cuda or cuda:N (auto)", .text = &(c).device}, \
    {"precision", "NAME", "fp32, or on a GPU tf32, bf16 or fp16 (fp32)", .text = &(c).precision}, \
    THREADS_OPTION((c).threads)
// clang-format on

/* Opens the model, which must be of this family, and have its tokenizer. */
bool loaded_open(Loaded *loaded, const char *name, Family family, Error *error);

/* Puts an open model on the device. */
bool loaded_start(Loaded *loaded, const Purpose *purpose, Error *error);
void loaded_close(Loaded *loaded);
