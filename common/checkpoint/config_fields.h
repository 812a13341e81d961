/* Members of a config.json. One that is absent or null has the default that transformers gives it.
 */
#pragma once

#include "common/base/json.h"
#include "common/nn/layers.h"

/* `value` holds the default. */
bool read_integer(const json_t *config, const char *key, int64_t least, int64_t most,
                  int64_t *value, Error *error);
bool read_size(const json_t *config, const char *key, int64_t fallback, int64_t most, int64_t *size,
               Error *error);
bool read_fraction(const json_t *config, const char *key, double fallback, double *value,
                   Error *error);
bool read_gelu(const json_t *config, const char *key, Activation fallback, Activation *gelu,
               Error *error);

/* For an option under which transformers would compute something else than we do. */
bool require_switch(const json_t *config, const char *key, bool value, Error *error);

const char *gelu_name(Activation gelu);

/* `base`, or `fresh` where that is NULL, with `ours` over it; NULL when out of memory. Releases the
 * last two. */
json_t *config_merge(const json_t *base, json_t *fresh, json_t *ours);
