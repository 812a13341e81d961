#include "common/models/bert/bert.h"

#include "common/objectives/mexma/mexma.h"

const BlockNames bert_block_names = {
    .qkv = {"attention.self.query", "attention.self.key", "attention.self.value"},
    .attention_out = "attention.output.dense",
    .attention_norm = "attention.output.LayerNorm",
    .up = "intermediate.dense",
    .down = "output.dense",
    .mlp_norm = "output.LayerNorm",
    .weights = WEIGHT_OUT_IN,
};

static const TensorNames names = {
    .tokens = "embeddings.word_embeddings",
    .positions = "embeddings.position_embeddings",
    .token_types = "embeddings.token_type_embeddings",
    .norm = "embeddings.LayerNorm",
    .blocks = "encoder.layer",
    .block = &bert_block_names,
};

/* BERT's are all but the first. */
static const ConfigField fields[] = {
    {"pad_token_id", FIELD(PADDING_ID, transformer.first_position), 1, MAX_CONTEXT},
    {"max_position_embeddings", FIELD(POSITIONS, transformer.context), 512, MAX_CONTEXT},
    {"num_hidden_layers", FIELD(SIZE, transformer.layers), 12, MAX_LAYERS},
    {"num_attention_heads", FIELD(SIZE, transformer.heads), 12, MAX_WIDTH},
    {"hidden_size", FIELD(SIZE, transformer.width), 768, MAX_WIDTH},
    {"intermediate_size", FIELD(SIZE, transformer.ffn), 3072, MAX_FFN},
    {"vocab_size", FIELD(SIZE, transformer.vocab), 30522, 1 << 24},
    {"type_vocab_size", FIELD(SIZE, transformer.token_types), 2, 1 << 10},
    {"hidden_act", FIELD(ACTIVATION, transformer.activation), ACTIVATION_GELU_EXACT},
    {"layer_norm_eps", FIELD(FRACTION, transformer.norm_epsilon), 1e-12},
    {"hidden_dropout_prob", FIELD(FRACTION, transformer.embedding_dropout), 0.1},
    {"hidden_dropout_prob", FIELD(FRACTION, transformer.residual_dropout), 0.1},
    {"attention_probs_dropout_prob", FIELD(FRACTION, transformer.attention_dropout), 0.1},
    {"initializer_range", FIELD(FRACTION, transformer.init_std), 0.02},
    {"is_decoder", FIELD_ONLY_SWITCH, .fallback = false},
    {"position_embedding_type", FIELD_ONLY_WORD, .word = "absolute"},
    {0},
};

// clang-format off
#define ENCODER(first) \
    .kind = "mexma",  .objective = &mexma_objective, \
    .defaults = {.names = &names, .norm = POST_NORM, .token_types = 1, .context = 512, \
                 .first_position = (first), .activation = ACTIVATION_GELU_EXACT, .bias = true, \
                 .norm_epsilon = 1e-5, .init_std = 0.02}
// clang-format on

const Architecture xlm_roberta_architecture = {
    .model_type = "xlm-roberta",
    .class_name = "XLMRobertaModel",
    .title = "XLM-R",
    .base_prefix = "roberta.",
    .fields = fields,
    .pooling = POOL_FIRST, /* MEXMA is published as a plain XLM-R */
    ENCODER(2),
};

const Architecture roberta_architecture = {
    .model_type = "roberta",
    .class_name = "RobertaModel",
    .title = "RoBERTa",
    .base_prefix = "roberta.",
    .fields = fields,
    .pooling = POOL_MEAN,
    ENCODER(2),
};

const Architecture bert_architecture = {
    .model_type = "bert",
    .class_name = "BertModel",
    .title = "BERT",
    .base_prefix = "bert.",
    .fields = fields + 1,
    .pooling = POOL_MEAN,
    ENCODER(0),
};
