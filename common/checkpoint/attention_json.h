/* The settings of attention that a config.json spreads over several keys, in the spellings of
 * transformers 4 and 5. The sizes must have been read. Errors are as in config_json.h. */
#pragma once

#include "common/base/json.h"
#include "common/models/model_config.h"

/* rope_parameters, or rope_theta and rope_scaling. `theta` is the default. */
bool rope_json_read(const json_t *json, double theta, TransformerConfig *config, Error *error);

/* Gives `json`, whose scaling is that of `rope`, the older keys, which both versions read. Version
 * 4 would ignore the newer. False without memory. */
bool rope_json_write(json_t *json, const RopeConfig *rope);

/* no_rope_layers, in which 1 means that a layer has RoPE; or else no_rope_layer_interval. */
bool rope_layers_json_read(const json_t *json, TransformerConfig *config, Error *error);
json_t *rope_layers_json_create(const TransformerConfig *config);

/* use_sliding_window, and layer_types or else max_window_layers, whose default is `first_layer`. */
bool sliding_layers_json_read(const json_t *json, int64_t first_layer, TransformerConfig *config,
                              Error *error);
