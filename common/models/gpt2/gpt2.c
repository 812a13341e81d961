#include "common/models/gpt2/gpt2.h"

#include "common/objectives/causal_lm/causal_lm.h"

static const BlockNames block = {
    .attention_norm = "ln_1",
    .qkv = {"attn.c_attn"},
    .attention_out = "attn.c_proj",
    .mlp_norm = "ln_2",
    .up = "mlp.c_fc",
    .down = "mlp.c_proj",
    .weights = WEIGHT_IN_OUT,
};

static const TensorNames names = {
    .tokens = "transformer.wte",
    .positions = "transformer.wpe",
    .blocks = "transformer.h",
    .block = &block,
    .norm = "transformer.ln_f",
    .lm_head = "lm_head",
};

static const ConfigField fields[] = {
    {"n_layer", FIELD(SIZE, transformer.layers), 12, MAX_LAYERS},
    {"n_head", FIELD(SIZE, transformer.heads), 12, MAX_WIDTH},
    {"n_embd", FIELD(SIZE, transformer.width), 768, MAX_WIDTH},
    {"n_inner", FIELD(SIZE, transformer.ffn), UNCHANGED, MAX_FFN},
    {"vocab_size", FIELD(SIZE, transformer.vocab), 50257, 1 << 24},
    /* transformers no longer reads it, but llama.cpp's converter needs it. */
    {"n_ctx", FIELD(SIZE, transformer.context), UNCHANGED, MAX_CONTEXT},
    {"n_positions", FIELD(SIZE, transformer.context), 1024, MAX_CONTEXT},
    {"activation_function", FIELD(ACTIVATION, transformer.activation), ACTIVATION_GELU_TANH},
    {"layer_norm_epsilon", FIELD(FRACTION, transformer.norm_epsilon), 1e-5},
    {"embd_pdrop", FIELD(FRACTION, transformer.embedding_dropout), 0.1},
    {"resid_pdrop", FIELD(FRACTION, transformer.residual_dropout), 0.1},
    {"attn_pdrop", FIELD(FRACTION, transformer.attention_dropout), 0.1},
    {"tie_word_embeddings", FIELD(NEGATED, transformer.untied), true},
    {"scale_attn_weights", FIELD_ONLY_SWITCH, .fallback = true},
    {"scale_attn_by_inverse_layer_idx", FIELD_ONLY_SWITCH, .fallback = false},
    {"add_cross_attention", FIELD_ONLY_SWITCH, .fallback = false},
    /* These two are our own, and transformers ignores them. */
    {"bias", FIELD(SWITCH, transformer.bias), true},
    {"trained_seq_len", FIELD(SIZE, trained_seq_len), UNCHANGED, MAX_CONTEXT},
    {0},
};

static const Preset presets[] = {
    {"gpt2", 12, 12, 768, 1024, 50257},
    {"gpt2-medium", 24, 16, 1024, 1024, 50257},
    {"gpt2-large", 36, 20, 1280, 1024, 50257},
    {"gpt2-xl", 48, 25, 1600, 1024, 50257},
    {0},
};

const Architecture gpt2_architecture = {
    .model_type = "gpt2",
    .class_name = "GPT2LMHeadModel",
    .base_prefix = "transformer.",
    .kind = "gpt",
    .title = "GPT",
    .objective = &causal_lm_objective,
    .pooling = POOL_LAST,
    .fields = fields,
    .presets = presets,
    .defaults = {.names = &names,
                 .norm = PRE_NORM,
                 .causal = true,
                 .activation = ACTIVATION_GELU_TANH,
                 .bias = true,
                 .norm_epsilon = 1e-5,
                 .init_std = 0.02,
                 .scaled_init = true},
};
