#include "common/checkpoint/attention_json.h"

#include "common/checkpoint/config_json.h"

#include <math.h>

static const char *const scaling_names[ROPE_SCALINGS] = {"default", "linear", "llama3", "yarn"};

/* `value` holds the default, or NaN where the key is required. */
static bool read_positive(const json_t *json, const char *key, double *value, Error *error) {
    const json_t *given = json_given(json, key);
    if (given) *value = json_get_real(json, key);
    return *value > 0 || json_refuse(given, key, "a number above 0", error);
}

/* YaRN takes 0 for absent too. */
static bool read_nonzero(const json_t *json, const char *key, double *value, Error *error) {
    return json_get_real(json, key) == 0 || read_positive(json, key, value, error);
}

static double yarn_length(double factor, double strength) {
    return factor > 1 ? 0.1 * strength * log(factor) + 1 : 1;
}

static bool read_yarn(const json_t *json, RopeConfig *r, Error *error) {
    r->low_turns = 1;
    r->high_turns = 32;
    const double above = json_get_real(json, "mscale"),
                 below = json_get_real(json, "mscale_all_dim");
    r->attention_factor = above > 0 && below > 0
                              ? yarn_length(r->factor, above) / yarn_length(r->factor, below)
                              : yarn_length(r->factor, 1);
    return read_nonzero(json, "beta_slow", &r->low_turns, error) &&
           read_nonzero(json, "beta_fast", &r->high_turns, error) &&
           read_positive(json, "attention_factor", &r->attention_factor, error) &&
           json_read_boolean(json, "truncate", true, &r->whole_ramp, error);
}

static bool read_frequency_band(const json_t *json, RopeConfig *r, Error *error) {
    r->low_turns = r->high_turns = NAN;
    return read_positive(json, "low_freq_factor", &r->low_turns, error) &&
           read_positive(json, "high_freq_factor", &r->high_turns, error) &&
           (r->high_turns >= r->low_turns ||
            FAIL(error, BAD_INPUT, "high_freq_factor must be at least low_freq_factor"));
}

static bool read_scaling(const json_t *config, const json_t *json, TransformerConfig *c,
                         Error *error) {
    static const char original[] = "original_max_position_embeddings";
    RopeConfig *r = &c->rope;
    const char *key = json_given(json, "rope_type") ? "rope_type" : "type";
    const char *type =
        json_given(json, key) ? json_get_text(json, key) : scaling_names[ROPE_UNSCALED];
    while (r->scaling < ROPE_SCALINGS && strcmp(type, scaling_names[r->scaling]) != 0) r->scaling++;
    if (r->scaling == ROPE_SCALINGS)
        return FAIL(error, BAD_INPUT, "%s is '%s', and only %s, %s, %s and %s are supported", key,
                    type, scaling_names[0], scaling_names[1], scaling_names[2], scaling_names[3]);
    if (r->scaling == ROPE_UNSCALED) return true;
    r->original_context = (double)c->context;
    if (!read_positive(json_given(config, original) ? config : json, original, &r->original_context,
                       error))
        return false;
    r->factor = r->scaling == ROPE_YARN ? (double)c->context / r->original_context : NAN;
    return read_positive(json, "factor", &r->factor, error) &&
           (r->scaling == ROPE_LINEAR ||
            (r->scaling == ROPE_YARN ? read_yarn : read_frequency_band)(json, r, error));
}

static bool check_whole_heads(const json_t *json, Error *error) {
    static const char key[] = "partial_rotary_factor";
    return !json_given(json, key) || json_get_real(json, key) == 1 ||
           FAIL(error, BAD_INPUT, "%s must be 1, since RoPE on part of a head is not supported",
                key);
}

/* As in transformers, the older key goes first. */
static const char *rope_key(const json_t *json) {
    const json_t *older = json_given(json, "rope_scaling");
    return older && (!json_is_object(older) || json_object_size(older) > 0) ? "rope_scaling"
                                                                            : "rope_parameters";
}

static bool read_parameters(const json_t *config, json_t *json, TransformerConfig *c,
                            Error *error) {
    for (void *at = json_object_iter(json); at; at = json_object_iter_next(json, at))
        if (json_is_object(json_object_iter_value(at)))
            return FAIL(error, BAD_INPUT, "settings for each type of layer are not supported");
    return check_whole_heads(json, error) &&
           read_positive(json, "rope_theta", &c->rope.theta, error) &&
           read_scaling(config, json, c, error);
}

bool rope_json_read(const json_t *json, double theta, TransformerConfig *c, Error *error) {
    const char *key = rope_key(json);
    json_t *parameters = json_given(json, key) ? json_object_get(json, key) : NULL;
    c->rope = (RopeConfig){.theta = theta};
    if (parameters && !json_is_object(parameters))
        return json_refuse(parameters, key, "an object", error);
    return check_whole_heads(json, error) &&
           read_positive(json, "rope_theta", &c->rope.theta, error) &&
           (read_parameters(json, parameters, c, error) || FAIL_WITHIN(error, "%s", key)) &&
           (c->rope.theta > 1 || FAIL(error, BAD_INPUT, "rope_theta must be above 1"));
}

bool rope_json_write(json_t *json, const RopeConfig *rope) {
    json_t *scaling = rope->scaling == ROPE_UNSCALED
                          ? json_null()
                          : json_incref(json_object_get(json, rope_key(json)));
    (void)json_object_del(scaling, "rope_theta");
    (void)json_object_del(json, "rope_parameters");
    return json_object_set_new(json, "rope_scaling", scaling) == 0 &&
           json_object_set_new(json, "rope_theta", json_real(rope->theta)) == 0;
}

/* Each layer's entry. Some published lists are longer than their models. */
static bool check_layer_list(const json_t *list, const char *key, int64_t layers, Error *error) {
    return !list || (int64_t)json_array_size(list) >= layers ||
           FAIL(error, BAD_INPUT, "%s must be a list with an entry for each layer", key);
}

bool rope_layers_json_read(const json_t *json, TransformerConfig *c, Error *error) {
    const json_t *list = json_given(json, "no_rope_layers");
    int64_t interval = 4;
    if (!check_layer_list(list, "no_rope_layers", c->layers, error) ||
        (!list &&
         !config_json_integer(json, "no_rope_layer_interval", 1, INT32_MAX, &interval, error)))
        return false;
    for (int64_t l = 0; l < c->layers; l++) {
        const json_t *entry = json_array_get(list, (size_t)l);
        if (entry && !json_is_number(entry) && !json_is_boolean(entry))
            return json_refuse(entry, "no_rope_layers", "a list of 0 and 1", error);
        if (entry ? !json_is_true(entry) && json_number_value(entry) == 0 : (l + 1) % interval == 0)
            c->without_rope[l / 8] |= (uint8_t)(1U << l % 8);
    }
    return true;
}

json_t *rope_layers_json_create(const TransformerConfig *c) {
    json_auto_t *list = json_array();
    for (int64_t l = 0; l < c->layers; l++)
        if (json_array_append_new(list, json_integer(layer_has_rope(c, l))) != 0) return NULL;
    return json_incref(list);
}

bool sliding_layers_json_read(const json_t *json, int64_t first_layer, TransformerConfig *c,
                              Error *error) {
    const json_t *types = json_given(json, "layer_types");
    bool enabled, slides = false;
    if (!json_read_boolean(json, "use_sliding_window", false, &enabled, error) ||
        !check_layer_list(types, "layer_types", c->layers, error) ||
        (first_layer != WITHOUT_ROPE &&
         !config_json_integer(json, "max_window_layers", 0, INT32_MAX, &first_layer, error)))
        return false;
    for (int64_t l = 0; l < c->layers; l++) {
        const json_t *entry = json_array_get(types, (size_t)l);
        const char *type = json_is_string(entry) ? json_string_value(entry) : "";
        if (entry && strcmp(type, "full_attention") != 0 && strcmp(type, "sliding_attention") != 0)
            return json_refuse(entry, "layer_types",
                               "a list of full_attention and sliding_attention", error);
        slides |= entry ? *type == 's'
                        : enabled && (first_layer == WITHOUT_ROPE ? !layer_has_rope(c, l)
                                                                  : l >= first_layer);
    }

    if (!slides) c->sliding_window = 0;
    return true;
}
