#include "common/checkpoint/config_json.h"

#include "common/checkpoint/attention_json.h"
#include "common/models/model.h"

#include <inttypes.h>
#include <math.h>

/* transformers' names. The first of each activation is the one that we write. */
static const struct {
    const char *name;
    Activation activation;
} activations[] = {
    {"gelu", ACTIVATION_GELU_EXACT},
    {"gelu_new", ACTIVATION_GELU_TANH},
    {"gelu_pytorch_tanh", ACTIVATION_GELU_TANH},
    {"gelu_fast", ACTIVATION_GELU_TANH},
};

bool config_json_integer(const json_t *json, const char *key, int64_t least, int64_t most,
                         int64_t *value, Error *error) {
    const json_t *found = json_given(json, key);
    if (found) *value = json_integer_value(found);
    return ((!found || json_is_integer(found)) && *value >= least && *value <= most) ||
           json_refuse(
               found, key,
               label_format("a whole number from %" PRId64 " to %" PRId64, least, most).text,
               error);
}

static bool read_activation(const json_t *json, const char *key, Activation *activation,
                            Error *error) {
    const char *name = json_get_text(json, key);
    for (size_t i = 0; i < LENGTH(activations); i++) {
        if (strcmp(name, activations[i].name) != 0) continue;
        *activation = activations[i].activation;
        return true;
    }
    return FAIL(error, BAD_INPUT, "%s is '%s', and only the GELUs are supported", key, name);
}

static bool read_optional(const json_t *json, const ConfigField *f, const ModelConfig *c,
                          int64_t *value, Error *error) {
    const json_t *found = json_object_get(json, f->key);
    *value = found ? 0 : (int64_t)f->fallback;
    if (f->type == FIELD_OPTIONAL)
        return config_json_integer(json, f->key, 0, f->most, value, error);
    if (!json_given(json, f->key) && *value <= c->transformer.vocab) return true;
    /* As in Python, a negative id counts from the end. */
    const int64_t vocab = c->transformer.vocab;
    if (!config_json_integer(json, f->key, -vocab, vocab - 1, value, error)) return false;
    *value = (*value + vocab) % vocab + 1;
    return true;
}

static bool read_field(const json_t *json, const ConfigField *f, ModelConfig *c, Error *error) {
    void *member = (char *)c + f->offset;
    int64_t *integer = member;
    double *real = member;
    const json_t *given = json_given(json, f->key);
    if (!given && f->fallback == UNCHANGED) return true;
    switch (f->type) {
    case FIELD_OPTIONAL:
    case FIELD_OPTIONAL_ID: return read_optional(json, f, c, integer, error);
    case FIELD_ROPE: return rope_json_read(json, f->fallback, &c->transformer, error);
    case FIELD_ROPE_LAYERS: return rope_layers_json_read(json, &c->transformer, error);
    case FIELD_SLIDING_LAYERS:
        return sliding_layers_json_read(json, (int64_t)f->fallback, &c->transformer, error);
    case FIELD_ONLY_NULL: return !given || FAIL(error, BAD_INPUT, "%s is not supported", f->key);
    case FIELD_FRACTION:
        *real = given ? json_get_real(json, f->key) : f->fallback;
        return (*real >= 0 && *real < 1) ||
               json_refuse(given, f->key, "a number from 0 to below 1", error);
    case FIELD_SWITCH: return json_read_boolean(json, f->key, f->fallback != 0, member, error);
    case FIELD_NEGATED: {
        const bool ok = json_read_boolean(json, f->key, f->fallback != 0, member, error);
        *(bool *)member ^= true;
        return ok;
    }
    case FIELD_ACTIVATION:
        *(Activation *)member = (Activation)f->fallback;
        return !given || read_activation(json, f->key, member, error);
    case FIELD_ONLY_SWITCH: {
        bool on, only = f->fallback != 0;
        return json_read_boolean(json, f->key, only, &on, error) &&
               (on == only ||
                FAIL(error, BAD_INPUT, "%s must be %s", f->key, only ? "true" : "false"));
    }
    case FIELD_ONLY_WORD:
        return !given || strcmp(json_get_text(json, f->key), f->word) == 0 ||
               FAIL(error, BAD_INPUT, "%s is '%s', and only %s is supported", f->key,
                    json_get_text(json, f->key), f->word);
    default: break;
    }
    const int64_t least = f->type == FIELD_SIZE || f->type == FIELD_POSITIONS;
    *integer = (int64_t)f->fallback;
    if (!config_json_integer(json, f->key, least, f->most, integer, error)) return false;
    *integer += f->type == FIELD_PADDING_ID;
    return f->type != FIELD_POSITIONS || (*integer -= c->transformer.first_position) >= 3 ||
           FAIL(error, BAD_INPUT, "%s leaves no room for a sentence after the padding id", f->key);
}

static bool read_fields(const json_t *json, const ConfigField *f, ModelConfig *c, Error *error) {
    while (f->key && read_field(json, f, c, error)) f++;
    return !f->key;
}

static bool refuse_type(const char *type, Error *error) {
    SCOPED(buffer_free) Buffer known = {0};
    for (const Architecture *const *a = architectures; *a; a++)
        buffer_printf(&known, "%s%s",
                      a == architectures ? ""
                      : a[1]             ? ", "
                                         : " and ",
                      (*a)->model_type);
    error_set(error, BAD_INPUT, "model_type is '%s', and only %s are supported", type,
              buffer_text(&known));
    return false;
}

bool config_json_read(const json_t *json, ModelConfig *c, Error *error) {
    const char *type = json_get_text(json, "model_type");
    const Architecture *architecture = architecture_of_type(type);
    if (!architecture) return refuse_type(type, error);
    *c = architecture_defaults(architecture);
    if (!read_fields(json, architecture->fields, c, error)) return false;
    if (c->transformer.ffn == 0) c->transformer.ffn = 4 * c->transformer.width;

    /* A head shows which objective trained the model. */
    for (const Objective *const *row = objectives; *row; row++)
        if ((*row)->head && json_object_get(json, (*row)->head->key) &&
            (*row)->is_encoder == c->objective->is_encoder)
            c->objective = *row;
    const ObjectiveHead *head = c->objective->head;
    const json_t *described = head ? json_object_get(json, head->key) : NULL;
    if (described) c->head = head->defaults(&c->transformer);
    return (!described || read_fields(described, head->fields, c, error) ||
            FAIL_WITHIN(error, "%s", head->key)) &&
           model_config_check(c, error);
}

static json_t *id_or_null(int64_t id) {
    return id >= 0 ? json_integer(id) : json_null();
}

static json_t *field_value(const ConfigField *f, const ModelConfig *c) {
    const void *member = (const char *)c + f->offset;
    const int64_t *integer = member;
    switch (f->type) {
    case FIELD_FRACTION: return json_real(*(const double *)member);
    case FIELD_SWITCH: return json_boolean(*(const bool *)member);
    case FIELD_NEGATED: return json_boolean(!*(const bool *)member);
    case FIELD_ACTIVATION:
        for (size_t i = 0; i < LENGTH(activations); i++)
            if (activations[i].activation == *(const Activation *)member)
                return json_string(activations[i].name);
        return NULL;
    case FIELD_OPTIONAL: return *integer > 0 ? json_integer(*integer) : json_null();
    case FIELD_OPTIONAL_ID: return id_or_null(*integer - 1);
    case FIELD_ROPE_LAYERS: return rope_layers_json_create(&c->transformer);
    case FIELD_PADDING_ID: return json_integer(*integer - 1);
    case FIELD_POSITIONS: return json_integer(*integer + c->transformer.first_position);
    case FIELD_ONLY_SWITCH: return json_boolean(f->fallback != 0);
    case FIELD_ONLY_WORD: return json_string(f->word);
    default: return json_integer(*integer);
    }
}

static bool write_field(json_t *json, const ConfigField *f, const ModelConfig *c) {
    if (f->type == FIELD_ROPE) return rope_json_write(json, &c->transformer.rope);
    return f->kept || json_object_set_new(json, f->key, field_value(f, c)) == 0;
}

static bool write_fields(json_t *json, const ConfigField *f, const ModelConfig *c) {
    while (f->key && write_field(json, f, c)) f++;
    return !f->key;
}

json_t *config_json_create(const ModelConfig *config, const json_t *base,
                           const Tokenizer *tokenizer) {
    /* Not every class of transformers derives these from null. */
    ModelConfig whole = *config, *c = &whole;
    c->transformer.kv_heads = kv_heads_of(&config->transformer);
    c->transformer.head_size = head_size_of(&config->transformer);
    const Architecture *a = c->architecture;
    const ObjectiveHead *head = model_lacks_head(c) ? NULL : c->objective->head;
    /* Left out, these would be the published model's, which lie outside a new vocabulary. */
    const int32_t end = tokenizer ? tokenizer->specials.end : -1;
    const int32_t start =
        tokenizer && tokenizer->specials.start >= 0 ? tokenizer->specials.start : end;
    json_t *json = base ? json_deep_copy(base)
                        : json_pack("{so so}", "bos_token_id", id_or_null(start), "eos_token_id",
                                    id_or_null(end));
    for (const Objective *const *o = objectives; *o; o++)
        if ((*o)->head) (void)json_object_del(json, (*o)->head->key);
    json_auto_t *ours =
        json_pack("{s[s] ss}", "architectures", a->class_name, "model_type", a->model_type);
    /* The weights are saved as float32, whatever they came as, and transformers loads by these. */
    json_auto_t *dtypes = json_pack("{ss ss}", "torch_dtype", "float32", "dtype", "float32");
    const bool ok = json_object_update(json, ours) == 0 &&
                    json_object_update_existing(json, dtypes) == 0 &&
                    write_fields(json, a->fields, c) &&
                    (!head || (json_object_set_new(json, head->key, json_object()) == 0 &&
                               write_fields(json_object_get(json, head->key), head->fields, c)));
    if (!ok) json_decref(json);
    return ok ? json : NULL;
}

json_t *generation_json_create(const json_t *config, const Tokenizer *tokenizer, int64_t context) {
    static const char *const ids[] = {"bos_token_id", "eos_token_id", "pad_token_id"};
    /* transformers' pipeline would otherwise add 256 tokens, whatever the context. It takes a
     * length of 20 for none, and the last token is never fed back, so one more fits too. */
    json_t *json = json_pack("{sI}", "max_length", (json_int_t)context + (context == 20));
    if (tokenizer && tokenizer->specials.padding >= 0)
        json_object_set_new(json, "pad_token_id", json_integer(tokenizer->specials.padding));
    for (size_t i = 0; i < LENGTH(ids); i++)
        if (json_given(config, ids[i]))
            json_object_set(json, ids[i], json_object_get(config, ids[i]));
    return json;
}

bool config_json_end_tokens(const json_t *json, Buffer *ids, Error *error) {
    const json_t *given = json_given(json, "eos_token_id");
    const size_t count = json_is_array(given) ? json_array_size(given) : given != NULL;
    for (size_t i = 0; i < count; i++) {
        const json_t *value = json_is_array(given) ? json_array_get(given, i) : given;
        const double number = json_number_value(value);
        if (!json_is_number(value) || fabs(number) > INT32_MAX || number != floor(number))
            return json_refuse(value, "eos_token_id", "a token's id, or a list of them", error);
        ids_append(ids, (int32_t)number);
    }
    return buffer_check(ids, error);
}

bool generation_json_add_end(json_t *json, const json_t *config, int32_t id, Error *error) {
    SCOPED(buffer_free) Buffer ends = {0};
    const bool decides = json_object_get(json, "eos_token_id") != NULL;
    if (!config_json_end_tokens(decides ? json : config, &ends, error)) return false;
    if (decides && ids_have(buffer_bytes(&ends), id)) return true;
    json_t *list = json_pack("[i]", id);
    for (int64_t i = 0; i < id_count(buffer_bytes(&ends)); i++)
        if (ids_of(buffer_bytes(&ends))[i] != id)
            json_array_append_new(list, json_integer(ids_of(buffer_bytes(&ends))[i]));
    return json_object_set_new(json, "eos_token_id", list) == 0 || FAIL_MEMORY(error);
}
