/* A LoRA adapter's folder, as PEFT saves it: how it is tied to its base model, and merged into it.
 *
 * Ours also hold base_config.json, which is the model's config.json with a digest of the base's
 * weights. Under its usual name, transformers would take the folder for a whole model. Whatever is
 * wrong with a file is BAD_INPUT. */
#pragma once

#include "common/checkpoint/model_files.h"

#define BASE_DIGEST_KEY "base_digest"

/* Fails unless the adapter has just the tensors that the model expects, and its base is the one
 * that it was trained over, as far as it records that. */
bool adapter_check(const ModelFiles *adapter, const Model *described, Error *error);

/* Writes adapter_config.json, and base_config.json from `json`, which it changes. */
bool adapter_write_configs(const ModelConfig *config, json_t *json, const ModelFiles *base,
                           const char *folder, Error *error);

/* Writes the weights with W + scale x B A for each W that has an adapter. A tied head with
 * one becomes a tensor of its own, so `config`, which loses its LoRA, is then untied. */
bool adapter_merge(const ModelFiles *adapter, ModelConfig *config, Conversion conversion,
                   const char *folder, Error *error);
