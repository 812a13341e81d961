#include "common/checkpoint/gpt_config.h"

#include <inttypes.h>

/* A key that is absent or null has the default of transformers' GPT2Config. */
static const json_t *given(const json_t *config, const char *key) {
    const json_t *value = json_object_get(config, key);
    return json_is_null(value) ? NULL : value;
}

static bool read_size(const json_t *config, const char *key, int64_t fallback, int64_t most,
                      int64_t *size, Error *error) {
    *size = given(config, key) ? json_get_integer(config, key) : fallback;
    return (*size >= 1 && *size <= most) ||
           FAIL(error, BAD_INPUT, "%s must be a whole number from 1 to %" PRId64, key, most);
}

static bool read_fraction(const json_t *config, const char *key, double fallback, double *value,
                          Error *error) {
    *value = given(config, key) ? json_get_real(config, key) : fallback;
    return (*value >= 0 && *value < 1) ||
           FAIL(error, BAD_INPUT, "%s must be a number from 0 to below 1", key);
}

static bool read_activation(const json_t *config, Activation *gelu, Error *error) {
    const char *name = given(config, "activation_function")
                           ? json_get_text(config, "activation_function")
                           : "gelu_new";
    *gelu = strcmp(name, "gelu") == 0 ? ACTIVATION_GELU_EXACT : ACTIVATION_GELU_TANH;
    return *gelu == ACTIVATION_GELU_EXACT || strcmp(name, "gelu_new") == 0 ||
           strcmp(name, "gelu_pytorch_tanh") == 0 || strcmp(name, "gelu_fast") == 0 ||
           FAIL(error, BAD_INPUT, "activation_function is '%s', and only the GELUs are supported",
                name);
}

bool gpt_config_read(const json_t *config, GptShape *s, Error *error) {
    static const struct {
        const char *key;
        bool value;
    } required[] = {{"tie_word_embeddings", true},
                    {"scale_attn_weights", true},
                    {"scale_attn_by_inverse_layer_idx", false},
                    {"add_cross_attention", false}};

    const char *type = json_get_text(config, "model_type");
    if (strcmp(type, "gpt2") != 0)
        return FAIL(error, BAD_INPUT, "model_type is '%s', and only gpt2 is supported", type);
    for (size_t i = 0; i < LENGTH(required); i++) {
        const json_t *value = given(config, required[i].key);
        if (value && json_is_true(value) != required[i].value)
            return FAIL(error, BAD_INPUT, "%s must be %s", required[i].key,
                        required[i].value ? "true" : "false");
    }
    return read_size(config, "n_layer", 12, 4096, &s->layers, error) &&
           read_size(config, "n_head", 12, MAX_WIDTH, &s->heads, error) &&
           read_size(config, "n_embd", 768, MAX_WIDTH, &s->width, error) &&
           read_size(config, "n_inner", 4 * s->width, 1 << 20, &s->ffn, error) &&
           read_size(config, "vocab_size", 50257, 1 << 24, &s->vocab, error) &&
           read_size(config, "n_positions", 1024, 1 << 20, &s->context, error) &&
           read_fraction(config, "layer_norm_epsilon", 1e-5, &s->norm_epsilon, error) &&
           read_fraction(config, "embd_pdrop", 0.1, &s->embedding_dropout, error) &&
           read_fraction(config, "resid_pdrop", 0.1, &s->residual_dropout, error) &&
           read_fraction(config, "attn_pdrop", 0.1, &s->attention_dropout, error) &&
           read_activation(config, &s->gelu, error) && gpt_shape_check(s, error);
}

int64_t gpt_config_seq_len(const json_t *config, const GptShape *shape) {
    int64_t trained = json_get_integer(config, "trained_seq_len");
    return trained >= 1 && trained <= shape->context ? trained : shape->context;
}

json_t *gpt_config_create(const GptShape *s, int64_t seq_len, const json_t *base) {
    /* GPT-2's own special ids would lie outside a new vocabulary. */
    json_t *config =
        base ? json_deep_copy(base) : json_pack("{sn sn}", "bos_token_id", "eos_token_id");
    json_t *ours = json_pack(
        "{s[s] ss sI sI sI sI sI sI ss sf sf sf sf sb sI}", "architectures", "GPT2LMHeadModel",
        "model_type", "gpt2", "n_layer", (json_int_t)s->layers, "n_head", (json_int_t)s->heads,
        "n_embd", (json_int_t)s->width, "n_inner", (json_int_t)s->ffn, "vocab_size",
        (json_int_t)s->vocab, "n_positions", (json_int_t)s->context, "activation_function",
        s->gelu == ACTIVATION_GELU_EXACT ? "gelu" : "gelu_new", "layer_norm_epsilon",
        s->norm_epsilon, "embd_pdrop", s->embedding_dropout, "resid_pdrop", s->residual_dropout,
        "attn_pdrop", s->attention_dropout, "tie_word_embeddings", true, "trained_seq_len",
        (json_int_t)seq_len);
    if (json_object_update(config, ours) != 0) {
        json_decref(config);
        config = NULL;
    }
    json_decref(ours);
    return config;
}
