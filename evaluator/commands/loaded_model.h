/* What the commands share: a model that a user named, on the device that they chose. */
#pragma once

#include "common/base/options.h"
#include "common/checkpoint/model_load.h"
#include "common/run/role_device.h"

/* Starts as LOADED. */
typedef struct {
    DeviceOptions device_options; /* with no precision it is fp32, which is alike on any device */
    const char *pooling_name, *prompt_name; /* or NULL */
    const char *base; /* of an adapter, in the place of the one that it names; or NULL */
    ModelFiles stored;
    Device *device;
    Model model;
} LoadedModel;

// clang-format off
#define LOADED {.device_options = {.device = "auto", .threads = AUTO, \
                            .cpu_setting = "--device cpu"}}

#define THREADS_OPTION(count) \
    {"threads", "N", "CPU threads (one per core)", .integer = &(count), .min = 1, .max = 1024}
#define DEVICE_OPTIONS(c, usual) \
    {"device", "NAME", "auto, cpu, cuda or cuda:N (auto)", .text = &(c).device}, \
    {"precision", "NAME", "fp32, or on a GPU tf32, bf16 or fp16 (" usual ")", .text = &(c).precision}, \
    THREADS_OPTION((c).threads)
#define BASE_OPTION(loaded) \
    {"base", "MODEL", "The base model of a LoRA adapter (the one that it names)", .text = &(loaded).base}
#define POOLING_OPTIONS(loaded) \
    {"pooling", "NAME", "cls, mean, max or lasttoken (as the model declares)", \
     .text = &(loaded).pooling_name}, \
    {"prompt-name", "NAME", "One of the model's prompts, to go before each sentence (its default)", \
     .text = &(loaded).prompt_name}
#define SENTENCE_OPTIONS(reading) \
    {"field", "NAME", "The member or column that holds a sentence (text), or none for lines", \
     .text = &(reading).fields[0]}, \
    {"encoding", "NAME", "Of text with no byte-order mark, as iconv names it (UTF-8)", \
     .text = &(reading).encoding}, \
    {"quoting", "csv|none", "Whether quotes in a table quote fields, or are text (auto)", \
     .text = &(reading).quoting}
#define MARGIN_OPTIONS(margin, k) \
    {"margin", "NAME", "ratio, distance or absolute (ratio)", .text = &(margin)}, \
    {"k", "K", "The margin's neighbours (4)", .integer = &(k), .min = 1, .max = 1024}
// clang-format on

/* Opens the model's files, with the user's choices. */
bool loaded_model_find(LoadedModel *loaded, const char *name, Error *error);

/* The same for a model that must have its tokenizer, and embed sentences or else write text. */
bool loaded_model_open(LoadedModel *loaded, const char *name, bool encoder, Error *error);

/* Puts an open model on the device. */
bool loaded_model_start(LoadedModel *loaded, const Workload *workload, Error *error);
void loaded_model_close(LoadedModel *loaded);
