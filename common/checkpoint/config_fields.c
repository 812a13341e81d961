#include "common/checkpoint/config_fields.h"

#include <inttypes.h>

static const json_t *given(const json_t *config, const char *key) {
    const json_t *value = json_object_get(config, key);
    return json_is_null(value) ? NULL : value;
}

bool read_size(const json_t *config, const char *key, int64_t fallback, int64_t most, int64_t *size,
               Error *error) {
    *size = given(config, key) ? json_get_integer(config, key) : fallback;
    return (*size >= 1 && *size <= most) ||
           FAIL(error, BAD_INPUT, "%s must be a whole number from 1 to %" PRId64, key, most);
}

bool read_fraction(const json_t *config, const char *key, double fallback, double *value,
                   Error *error) {
    *value = given(config, key) ? json_get_real(config, key) : fallback;
    return (*value >= 0 && *value < 1) ||
           FAIL(error, BAD_INPUT, "%s must be a number from 0 to below 1", key);
}

const char *gelu_name(Activation gelu) {
    return gelu == ACTIVATION_GELU_EXACT ? "gelu" : "gelu_new";
}

bool read_gelu(const json_t *config, const char *key, Activation fallback, Activation *gelu,
               Error *error) {
    const char *name = given(config, key) ? json_get_text(config, key) : gelu_name(fallback);
    *gelu = strcmp(name, "gelu") == 0 ? ACTIVATION_GELU_EXACT : ACTIVATION_GELU_TANH;
    return *gelu == ACTIVATION_GELU_EXACT || strcmp(name, "gelu_new") == 0 ||
           strcmp(name, "gelu_pytorch_tanh") == 0 || strcmp(name, "gelu_fast") == 0 ||
           FAIL(error, BAD_INPUT, "%s is '%s', and only the GELUs are supported", key, name);
}

bool require_switch(const json_t *config, const char *key, bool value, Error *error) {
    return !given(config, key) || json_is_true(given(config, key)) == value ||
           FAIL(error, BAD_INPUT, "%s must be %s", key, value ? "true" : "false");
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
