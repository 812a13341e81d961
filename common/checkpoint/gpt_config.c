#include "common/checkpoint/gpt_config.h"

#include "common/checkpoint/config_fields.h"

#include <math.h>

bool gpt_config_read(const json_t *config, GptShape *s, Error *error) {
    bool biased;
    int64_t trained;
    if (!json_read_switch(config, "bias", true, &biased, error)) return false;
    s->unbiased = !biased;
    return require_switch(config, "tie_word_embeddings", true, error) &&
           require_switch(config, "scale_attn_weights", true, error) &&
           require_switch(config, "scale_attn_by_inverse_layer_idx", false, error) &&
           require_switch(config, "add_cross_attention", false, error) &&
           read_size(config, "n_layer", 12, 4096, &s->layers, error) &&
           read_size(config, "n_head", 12, MAX_WIDTH, &s->heads, error) &&
           read_size(config, "n_embd", 768, MAX_WIDTH, &s->width, error) &&
           read_size(config, "n_inner", 4 * s->width, 1 << 20, &s->ffn, error) &&
           read_size(config, "vocab_size", 50257, 1 << 24, &s->vocab, error) &&
           read_size(config, "n_positions", 1024, 1 << 20, &s->context, error) &&
           read_size(config, "trained_seq_len", s->context, 1 << 20, &trained, error) &&
           read_fraction(config, "layer_norm_epsilon", 1e-5, &s->norm_epsilon, error) &&
           read_fraction(config, "embd_pdrop", 0.1, &s->embedding_dropout, error) &&
           read_fraction(config, "resid_pdrop", 0.1, &s->residual_dropout, error) &&
           read_fraction(config, "attn_pdrop", 0.1, &s->attention_dropout, error) &&
           read_gelu(config, "activation_function", ACTIVATION_GELU_TANH, &s->gelu, error) &&
           gpt_shape_check(s, error);
}

int64_t gpt_config_seq_len(const json_t *config, const GptShape *shape) {
    int64_t trained = json_get_integer(config, "trained_seq_len");
    return trained >= 1 && trained <= shape->context ? trained : shape->context;
}

bool gpt_config_end_tokens(const json_t *config, Buffer *ids, Error *error) {
    const json_t *given = json_given(config, "eos_token_id");
    const size_t count = json_is_array(given) ? json_array_size(given) : given != NULL;
    for (size_t i = 0; i < count; i++) {
        const json_t *value = json_is_array(given) ? json_array_get(given, i) : given;
        const double number = json_number_value(value);
        if (!json_is_number(value) || fabs(number) > INT32_MAX || number != floor(number))
            return json_refuse(value, "eos_token_id", "a token's id, or a list of them", error);
        const int32_t id = (int32_t)number;
        buffer_append(ids, &id, sizeof id);
    }
    return !ids->failed || FAIL_MEMORY(error);
}

json_t *gpt_config_create(const GptShape *s, int64_t seq_len, int32_t end_of_text,
                          const json_t *base) {
    json_t *ours = json_pack(
        "{s[s] ss sI sI sI sI sI sI ss sf sf sf sf sb sI}", "architectures", "GPT2LMHeadModel",
        "model_type", "gpt2", "n_layer", (json_int_t)s->layers, "n_head", (json_int_t)s->heads,
        "n_embd", (json_int_t)s->width, "n_inner", (json_int_t)s->ffn, "vocab_size",
        (json_int_t)s->vocab, "n_positions", (json_int_t)s->context, "activation_function",
        gelu_name(s->gelu), "layer_norm_epsilon", s->norm_epsilon, "embd_pdrop",
        s->embedding_dropout, "resid_pdrop", s->residual_dropout, "attn_pdrop",
        s->attention_dropout, "tie_word_embeddings", true, "trained_seq_len", (json_int_t)seq_len);
    if (s->unbiased) json_object_set_new(ours, "bias", json_false());
    /* Left out, they would be GPT-2's own, which lie outside a new vocabulary. */
    json_t *end = end_of_text >= 0 ? json_integer(end_of_text) : json_null();
    return config_merge(base, json_pack("{sO so}", "bos_token_id", end, "eos_token_id", end), ours);
}
