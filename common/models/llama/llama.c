#include "common/models/llama/llama.h"

#include "common/objectives/causal_lm/causal_lm.h"

static const BlockNames block = {
    .attention_norm = "input_layernorm",
    .qkv = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
    .q_norm = "self_attn.q_norm",
    .k_norm = "self_attn.k_norm",
    .attention_out = "self_attn.o_proj",
    .mlp_norm = "post_attention_layernorm",
    .gate = "mlp.gate_proj",
    .up = "mlp.up_proj",
    .down = "mlp.down_proj",
    .weights = WEIGHT_OUT_IN,
};

static const TensorNames names = {
    .tokens = "model.embed_tokens",
    .blocks = "model.layers",
    .block = &block,
    .norm = "model.norm",
    .lm_head = "lm_head",
};

// clang-format off
/* The arguments are transformers' defaults for each class. */
#define SIZES(layers_, heads_, kv_heads_, head_size_, width_, ffn_, vocab_, context_) \
    {"num_hidden_layers", FIELD(SIZE, transformer.layers), layers_, MAX_LAYERS}, \
    {"num_attention_heads", FIELD(SIZE, transformer.heads), heads_, MAX_WIDTH}, \
    {"num_key_value_heads", FIELD(OPTIONAL, transformer.kv_heads), kv_heads_, MAX_WIDTH}, \
    {"head_dim", FIELD(OPTIONAL, transformer.head_size), head_size_, MAX_HEAD_SIZE}, \
    {"hidden_size", FIELD(SIZE, transformer.width), width_, MAX_WIDTH}, \
    {"intermediate_size", FIELD(SIZE, transformer.ffn), ffn_, MAX_FFN}, \
    {"vocab_size", FIELD(SIZE, transformer.vocab), vocab_, 1 << 24}, \
    {"max_position_embeddings", FIELD(SIZE, transformer.context), context_, MAX_ROPE_CONTEXT}

/* The last three are our own, and transformers ignores them. */
#define SETTINGS(theta, tied, after_padding_) \
    {"rope_theta", FIELD(ROPE, transformer.rope), theta}, \
    {"tie_word_embeddings", FIELD(NEGATED, transformer.untied), tied}, \
    {"pad_token_id", FIELD(OPTIONAL_ID, transformer.after_padding), after_padding_}, \
    {"rms_norm_eps", FIELD(FRACTION, transformer.norm_epsilon), 1e-6}, \
    {"attention_dropout", FIELD(FRACTION, transformer.attention_dropout), 0}, \
    {"hidden_act", FIELD_ONLY_WORD, .word = "silu"}, \
    {"is_causal", FIELD_ONLY_SWITCH, .fallback = true, .kept = true}, \
    {"quantization_config", FIELD_ONLY_NULL, .kept = true}, \
    {"embd_pdrop", FIELD(FRACTION, transformer.embedding_dropout), 0}, \
    {"resid_pdrop", FIELD(FRACTION, transformer.residual_dropout), 0}, \
    {"trained_seq_len", FIELD(SIZE, trained_seq_len), UNCHANGED, MAX_CONTEXT}

#define ATTENTION_BIAS {"attention_bias", FIELD(SWITCH, transformer.bias), false}
#define MLP_BIAS {"mlp_bias", FIELD(SWITCH, transformer.mlp_bias), false}

/* Unless layer_types says otherwise, the window applies from `first_layer` on. */
#define SLIDING_LAYERS(window, first_layer) \
    {"sliding_window", FIELD(OPTIONAL, transformer.sliding_window), window, MAX_ROPE_CONTEXT, .kept = true}, \
    {"layer_types", FIELD(SLIDING_LAYERS, transformer.sliding_window), first_layer, .kept = true}

#define DECODER(...) \
    .base_prefix = "model.", .kind = "llama", .objective = &causal_lm_objective, \
    .pooling = POOL_LAST, \
    .defaults = {.names = &names, .norm = PRE_NORM, .norm_kind = RMS_NORM, .causal = true, \
                 .rope.theta = 1e4, .init_std = 0.02, __VA_ARGS__}
// clang-format on

static const ConfigField llama_fields[] = {
    SIZES(32, 32, 0, 0, 4096, 11008, 32000, 2048),
    SETTINGS(1e4, false, 0),
    ATTENTION_BIAS,
    MLP_BIAS,
    {0},
};

static const Preset llama_presets[] = {
    {"smollm2-135m", 30, 9, 576, 8192, 49152, .ffn = 1536, .kv_heads = 3, .rope_theta = 1e5},
    {"llama-3-8b", 32, 32, 4096, 8192, 128256, .ffn = 14336, .kv_heads = 8, .rope_theta = 5e5,
     .untied = true},
    {0},
};

const Architecture llama_architecture = {
    .model_type = "llama",
    .class_name = "LlamaForCausalLM",
    .title = "Llama",
    .fields = llama_fields,
    .presets = llama_presets,
    DECODER(.bias_places = BIASES_IN_ATTENTION, .norm_epsilon = 1e-5),
};

static const ConfigField qwen2_fields[] = {
    SIZES(32, 32, 32, 0, 4096, 22016, 151936, 32768),
    SETTINGS(1e4, false, 0),
    SLIDING_LAYERS(4096, 28),
    {0},
};

static const Preset qwen2_presets[] = {
    {"qwen2.5-0.5b", 24, 14, 896, 32768, 151936, .ffn = 4864, .kv_heads = 2, .rope_theta = 1e6},
    {"qwen2.5-1.5b", 28, 12, 1536, 131072, 151936, .ffn = 8960, .kv_heads = 2, .rope_theta = 1e6},
    {0},
};

const Architecture qwen2_architecture = {
    .model_type = "qwen2",
    .class_name = "Qwen2ForCausalLM",
    .title = "Qwen2",
    .tokenizer_class = "Qwen2Tokenizer",
    .fields = qwen2_fields,
    .presets = qwen2_presets,
    DECODER(.bias_places = BIASES_IN_QKV, .bias = true, .norm_epsilon = 1e-6),
};

static const ConfigField qwen3_fields[] = {
    SIZES(32, 32, 32, 128, 4096, 22016, 151936, 32768),
    SETTINGS(1e4, false, 0),
    ATTENTION_BIAS,
    SLIDING_LAYERS(4096, 28),
    {0},
};

static const Preset qwen3_presets[] = {
    {"qwen3-0.6b", 28, 16, 1024, 40960, 151936, .ffn = 3072, .kv_heads = 8, .head_size = 128,
     .rope_theta = 1e6},
    {0},
};

const Architecture qwen3_architecture = {
    .model_type = "qwen3",
    .class_name = "Qwen3ForCausalLM",
    .title = "Qwen3",
    .fields = qwen3_fields,
    .presets = qwen3_presets,
    DECODER(.bias_places = BIASES_IN_ATTENTION, .qk_norm = true, .norm_epsilon = 1e-6),
};

static const ConfigField smollm3_fields[] = {
    SIZES(36, 16, 4, 0, 2048, 11008, 128256, 32768),
    SETTINGS(2e6, true, 128005),
    ATTENTION_BIAS,
    MLP_BIAS,
    {"no_rope_layers", FIELD(ROPE_LAYERS, transformer.without_rope)},
    SLIDING_LAYERS(0, WITHOUT_ROPE),
    {0},
};

const Architecture smollm3_architecture = {
    .model_type = "smollm3",
    .class_name = "SmolLM3ForCausalLM",
    .title = "SmolLM3",
    .fields = smollm3_fields,
    DECODER(.bias_places = BIASES_IN_ATTENTION, .norm_epsilon = 1e-6),
};

static const ConfigField mistral_fields[] = {
    SIZES(32, 32, 8, 0, 4096, 14336, 32000, 131072),
    SETTINGS(1e4, false, 0),
    {"sliding_window", FIELD(OPTIONAL, transformer.sliding_window), 4096, MAX_ROPE_CONTEXT},
    {0},
};

const Architecture mistral_architecture = {
    .model_type = "mistral",
    .class_name = "MistralForCausalLM",
    .title = "Mistral",
    .fields = mistral_fields,
    DECODER(.bias_places = BIASES_IN_ATTENTION, .norm_epsilon = 1e-6),
};
