#include "common/checkpoint/encoder_config.h"

#include "common/checkpoint/config_fields.h"

#define HEAD_KEY "mexma_head"

enum { MAX_LAYERS = 4096, MAX_FFN = 1 << 20 };

bool is_encoder_type(const char *type) {
    return strcmp(type, "xlm-roberta") == 0 || strcmp(type, "bert") == 0;
}

EncoderShape usual_encoder(void) {
    return (EncoderShape){{.gelu = ACTIVATION_GELU_EXACT, .norm_epsilon = 1e-5},
                          .types = 1,
                          .context = 512,
                          .first_position = 2,
                          .deviation = 0.02};
}

HeadShape usual_head(const EncoderShape *e) {
    /* A width that 8 does not divide takes the encoder's heads. */
    return (HeadShape){{6, e->stack.width % 8 == 0 ? 8 : e->stack.heads, e->stack.width, 3072,
                        ACTIVATION_GELU_EXACT, 1e-12, e->stack.dropout,
                        e->stack.attention_dropout}};
}

static bool read_head(const json_t *head, MexmaShape *s, Error *error) {
    s->head = usual_head(&s->encoder);
    StackShape *stack = &s->head.stack;
    return read_size(head, "layers", 6, MAX_LAYERS, &stack->layers, error) &&
           read_size(head, "attention_heads", 8, MAX_WIDTH, &stack->heads, error) &&
           read_size(head, "intermediate_size", 3072, MAX_FFN, &stack->ffn, error) &&
           read_fraction(head, "dropout", stack->dropout, &stack->dropout, error) &&
           read_integer(head, "dense_layers", 0, MAX_DENSE, &s->head.dense, error) &&
           json_read_switch(head, "pooler", false, &s->head.pooler, error);
}

static bool read_positions(const json_t *config, EncoderShape *e, Error *error) {
    const char *kind = json_get_text(config, "position_embedding_type");
    if (*kind && strcmp(kind, "absolute") != 0)
        return FAIL(error, BAD_INPUT,
                    "position_embedding_type is '%s', and only absolute is supported", kind);
    int64_t rows, padding_id = 1;
    if (!read_size(config, "max_position_embeddings", 512, 1 << 20, &rows, error)) return false;
    const bool bert = strcmp(json_get_text(config, "model_type"), "bert") == 0;
    if (!bert && !read_integer(config, "pad_token_id", 0, rows - 1, &padding_id, error))
        return false;
    e->first_position = bert ? 0 : padding_id + 1;
    e->context = rows - e->first_position;
    return e->context >= 3 ||
           FAIL(error, BAD_INPUT, "max_position_embeddings leaves no room for a sentence");
}

bool encoder_config_read(const json_t *config, MexmaShape *shape, Error *error) {
    *shape = (MexmaShape){0};
    EncoderShape *e = &shape->encoder;
    StackShape *s = &e->stack;
    const json_t *head = json_object_get(config, HEAD_KEY);
    return require_switch(config, "is_decoder", false, error) &&
           read_size(config, "num_hidden_layers", 12, MAX_LAYERS, &s->layers, error) &&
           read_size(config, "num_attention_heads", 12, MAX_WIDTH, &s->heads, error) &&
           read_size(config, "hidden_size", 768, MAX_WIDTH, &s->width, error) &&
           read_size(config, "intermediate_size", 3072, MAX_FFN, &s->ffn, error) &&
           read_size(config, "vocab_size", 30522, 1 << 24, &e->vocab, error) &&
           read_size(config, "type_vocab_size", 2, 1 << 10, &e->types, error) &&
           read_fraction(config, "layer_norm_eps", 1e-12, &s->norm_epsilon, error) &&
           read_fraction(config, "hidden_dropout_prob", 0.1, &s->dropout, error) &&
           read_fraction(config, "attention_probs_dropout_prob", 0.1, &s->attention_dropout,
                         error) &&
           read_fraction(config, "initializer_range", 0.02, &e->deviation, error) &&
           read_gelu(config, "hidden_act", ACTIVATION_GELU_EXACT, &s->gelu, error) &&
           read_positions(config, e, error) &&
           (!head || read_head(head, shape, error) || FAIL_WITHIN(error, HEAD_KEY)) &&
           mexma_shape_check(shape, error);
}

json_t *encoder_config_create(const MexmaShape *shape, const json_t *base) {
    const EncoderShape *e = &shape->encoder;
    const StackShape *s = &e->stack, *h = &shape->head.stack;
    const bool bert = strcmp(json_get_text(base, "model_type"), "bert") == 0;
    json_t *head = json_pack("{sI sI sI sI sb sf}", "layers", (json_int_t)h->layers,
                             "attention_heads", (json_int_t)h->heads, "intermediate_size",
                             (json_int_t)h->ffn, "dense_layers", (json_int_t)shape->head.dense,
                             "pooler", shape->head.pooler, "dropout", h->dropout);
    return config_merge(
        base,
        json_pack("{ss si si si}", "model_type", "xlm-roberta", "bos_token_id", 0, "pad_token_id",
                  1, "eos_token_id", 2),
        json_pack("{s[s] sI sI sI sI sI sI sI ss sf sf sf sf so}", "architectures",
                  bert ? "BertModel" : "XLMRobertaModel", "num_hidden_layers",
                  (json_int_t)s->layers, "num_attention_heads", (json_int_t)s->heads, "hidden_size",
                  (json_int_t)s->width, "intermediate_size", (json_int_t)s->ffn, "vocab_size",
                  (json_int_t)e->vocab, "type_vocab_size", (json_int_t)e->types,
                  "max_position_embeddings", (json_int_t)e->first_position + e->context,
                  "hidden_act", gelu_name(s->gelu), "layer_norm_eps", s->norm_epsilon,
                  "hidden_dropout_prob", s->dropout, "attention_probs_dropout_prob",
                  s->attention_dropout, "initializer_range", e->deviation, HEAD_KEY, head));
}

static int64_t ffn_of(const TensorSet *set, int64_t layer) {
    return tensor_set_rows(
        set, path_format("unmasking_head.layer.%d.intermediate.dense.weight", (int)layer).text);
}

bool head_from_tensors(const TensorSet *set, MexmaShape *shape, Error *error) {
    HeadShape *head = &shape->head;
    *head = usual_head(&shape->encoder);
    head->stack.ffn = ffn_of(set, 0);
    if (head->stack.ffn < 1 || head->stack.ffn > MAX_FFN)
        return FAIL(error, BAD_INPUT, "it holds no unmasking_head.layer.0");
    for (head->stack.layers = 1;
         head->stack.layers < MAX_LAYERS && ffn_of(set, head->stack.layers) > 0;)
        head->stack.layers++;
    while (head->dense < MAX_DENSE &&
           tensor_set_rows(set, path_format("mlp_head.%d.bias", 2 * (int)head->dense + 2).text) > 0)
        head->dense++;
    head->pooler = tensor_set_rows(set, "pooler.dense.weight") > 0;
    return true;
}
