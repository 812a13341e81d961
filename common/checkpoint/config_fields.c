#include "common/checkpoint/config_fields.h"

#include "common/base/path.h"

#include <inttypes.h>

bool read_integer(const json_t *config, const char *key, int64_t least, int64_t most,
                  int64_t *value, Error *error) {
    const json_t *found = json_given(config, key);
    if (found) *value = json_integer_value(found);
    return ((!found || json_is_integer(found)) && *value >= least && *value <= most) ||
           json_refuse(found, key,
                       path_format("a whole number from %" PRId64 " to %" PRId64, least, most).text,
                       error);
}

bool read_size(const json_t *config, const char *key, int64_t fallback, int64_t most, int64_t *size,
               Error *error) {
    *size = fallback;
    return read_integer(config, key, 1, most, size, error);
}

bool read_fraction(const json_t *config, const char *key, double fallback, double *value,
                   Error *error) {
    *value = json_given(config, key) ? json_get_real(config, key) : fallback;
    return (*value >= 0 && *value < 1) ||
           json_refuse(json_given(config, key), key, "a number from 0 to below 1", error);
}

const char *gelu_name(Activation gelu) {
    return gelu == ACTIVATION_GELU_EXACT ? "gelu" : "gelu_new";
}

bool read_gelu(const json_t *config, const char *key, Activation fallback, Activation *gelu,
               Error *error) {
    const char *name = json_given(config, key) ? json_get_text(config, key) : gelu_name(fallback);
    *gelu = strcmp(name, "gelu") == 0 ? ACTIVATION_GELU_EXACT : ACTIVATION_GELU_TANH;
    return *gelu == ACTIVATION_GELU_EXACT || strcmp(name, "gelu_new") == 0 ||
           strcmp(name, "gelu_pytorch_tanh") == 0 || strcmp(name, "gelu_fast") == 0 ||
           FAIL(error, BAD_INPUT, "%s is '%s', and only the GELUs are supported", key, name);
}

bool require_switch(const json_t *config, const char *key, bool value, Error *error) {
    bool found;
    return json_read_switch(config, key, value, &found, error) &&
           (found == value ||
            FAIL(error, BAD_INPUT, "%s must be %s", key, value ? "true" : "false"));
}

json_t *config_merge(const json_t *base, json_t *fresh, json_t *ours) {
    json_t *config = json_deep_copy(base ? base : fresh);
    json_decref(fresh);
    /* The weights are saved as float32, whatever they came as, and transformers loads by these. */
    if (json_object_get(config, "torch_dtype"))
        json_object_set_new(config, "torch_dtype", json_string("float32"));
    if (json_object_get(config, "dtype"))
        json_object_set_new(config, "dtype", json_string("float32"));
    if (json_object_update_new(config, ours) == 0) return config;
    json_decref(config);
    return NULL;
}
