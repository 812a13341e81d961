/* The model's family and shape. */
#include "pipelines/plan/checks.h"

#include "common/checkpoint/encoder_config.h"

#include <inttypes.h>

/* Whether model.init decides the shape. A checkpoint that disagrees is left to check_resume. */
static bool from_init(const Checks *c) {
    return c->base.config && !is_resume(c);
}

/* Settles a key that may be auto against `size`, which holds the base model's value or the default.
 */
static bool settle(bool fixed, const char *name, int64_t *key, int64_t *size, Error *error) {
    if (*key != AUTO && *key != *size && fixed)
        return FAIL(error, BAD_INPUT,
                    "model.%s is %" PRId64 ", but model.init has %" PRId64
                    "; remove the key, or set it to auto",
                    name, *key, *size);
    if (*key == AUTO) *key = *size;
    *size = *key;
    return true;
}

static bool settle_word(bool fixed, const char *name, char **key, const char *word, Error *error) {
    if (strcmp(*key, "auto") == 0) return config_set_text(key, word, error);
    return strcmp(*key, word) == 0 || !fixed ||
           FAIL(error, BAD_INPUT,
                "model.%s is %s, but model.init has %s; remove the key, or set it to auto", name,
                *key, word);
}

static bool settle_switch(bool fixed, const char *name, int64_t key, bool *value, Error *error) {
    if (key != AUTO && key != *value && fixed)
        return FAIL(
            error, BAD_INPUT,
            "model.%s is %s, and model.init is otherwise; remove the key, or set it to auto", name,
            key ? "true" : "false");
    if (key != AUTO) *value = key;
    return true;
}

bool check_family(Checks *c, Error *error) {
    Config *config = &c->config;
    const char *kind = c->base.config && c->base.shape.family == FAMILY_MEXMA ? "mexma" : "gpt";
    if (!settle_word(from_init(c), "kind", &config->model.kind, kind, error)) return false;
    if (is_resume(c) && strcmp(kind, config->model.kind) != 0)
        return FAIL(error, BAD_INPUT,
                    "%s holds a different model: model.kind is %s there, and %s here; choose "
                    "another run.dir, or set "
                    "that run aside with --fresh",
                    path_short(config->run.dir), kind, config->model.kind);
    const bool mexma = config_is_mexma(config);
    c->shape.family = mexma ? FAMILY_MEXMA : FAMILY_GPT;
    if (mexma && (strcmp(config->model.preset, "none") != 0 || config->model.bias == false))
        return FAIL(error, BAD_INPUT,
                    "model.preset and model.bias are for GPT, and model.kind is mexma");
    const char *order = is_resume(c)                        ? c->earlier.data.order
                        : mexma || config->train.epochs > 0 ? "shuffle"
                                                            : "random";
    return strcmp(config->data.order, "auto") != 0 ||
           config_set_text(&config->data.order, order, error);
}

/* The sizes that both families have. */
typedef struct {
    int64_t *layers, *heads, *width, *ffn, *vocab, *context;
    Activation *gelu;
} Sizes;

static bool settle_sizes(Checks *c, Sizes s, Error *error) {
    Config *config = &c->config;
    const bool fixed = from_init(c);
    if (!settle(fixed, "layers", &config->model.layers, s.layers, error) ||
        !settle(fixed, "heads", &config->model.heads, s.heads, error) ||
        !settle(fixed, "width", &config->model.width, s.width, error))
        return false;
    if (!c->base.config) *s.ffn = 4 * *s.width;
    if (!settle(fixed, "ffn", &config->model.ffn, s.ffn, error) ||
        !settle(fixed, "vocab", &config->model.vocab, s.vocab, error) ||
        !settle(fixed, "context", &config->model.context, s.context, error) ||
        !settle_word(fixed, "gelu", &config->model.gelu,
                     *s.gelu == ACTIVATION_GELU_EXACT ? "exact" : "tanh", error))
        return false;
    *s.gelu =
        strcmp(config->model.gelu, "exact") == 0 ? ACTIVATION_GELU_EXACT : ACTIVATION_GELU_TANH;
    /* A model from model.init keeps its own dropout until a key says otherwise. */
    if (config->model.dropout == AUTO && c->plan.origin.init == 0) config->model.dropout = 0;
    return true;
}

/* Fills in the keys that are still auto, so model.init must then agree with them. */
static void apply_preset(Checks *c) {
    static const struct {
        const char *name;
        int64_t layers, heads, width;
    } presets[] = {{"gpt2", 12, 12, 768},
                   {"gpt2-medium", 24, 16, 1024},
                   {"gpt2-large", 36, 20, 1280},
                   {"gpt2-xl", 48, 25, 1600}};
    Config *config = &c->config;
    for (size_t i = 0; i < LENGTH(presets); i++) {
        if (strcmp(config->model.preset, presets[i].name) != 0) continue;
        if (config->model.layers == AUTO) config->model.layers = presets[i].layers;
        if (config->model.heads == AUTO) config->model.heads = presets[i].heads;
        if (config->model.width == AUTO) config->model.width = presets[i].width;
        if (config->model.context == AUTO) config->model.context = 1024;
        if (config->model.vocab == AUTO && !c->tokenizer && !c->base.config)
            config->model.vocab = 50257;
    }
}

static bool settle_gpt(Checks *c, Error *error) {
    Config *config = &c->config;
    GptShape *s = &c->shape.gpt;
    if (config->data.seq_len == AUTO) config->data.seq_len = 64;
    apply_preset(c);
    *s = c->base.config ? c->base.shape.gpt
                        : (GptShape){4,
                                     4,
                                     128,
                                     .vocab = c->tokenizer ? c->tokenizer->size : 0,
                                     .context = config->data.seq_len,
                                     ACTIVATION_GELU_TANH,
                                     1e-5};
    bool biased = !s->unbiased;
    if (!settle_sizes(
            c, (Sizes){&s->layers, &s->heads, &s->width, &s->ffn, &s->vocab, &s->context, &s->gelu},
            error) ||
        !settle_switch(from_init(c), "bias", config->model.bias, &biased, error) ||
        !gpt_shape_check(s, error))
        return false;
    s->unbiased = !biased;
    if (config->model.dropout != AUTO)
        s->embedding_dropout = s->residual_dropout = s->attention_dropout = config->model.dropout;
    if (config->model.attention_dropout != AUTO)
        s->attention_dropout = config->model.attention_dropout;
    return s->vocab > 0 ||
           FAIL(error, BAD_INPUT, "%s has no tokenizer beside it, so model.vocab must be set",
                path_short(config->data.train));
}

static bool settle_head(Checks *c, Error *error) {
    Config *config = &c->config;
    MexmaShape *s = &c->shape.mexma;
    const bool given = model_has_head(&c->base), fixed = given && from_init(c);
    const HeadShape usual = usual_head(&s->encoder);
    StackShape *stack = &s->head.stack;
    if (!given) s->head = usual;
    if (c->base.head_guessed && config->model.head_heads == AUTO)
        return FAIL(error, BAD_INPUT,
                    "model.init does not say how many attention heads its head.safetensors was "
                    "trained with; set model.head_heads, which is 8 in MEXMA's own recipe");
    stack->dropout =
        config->model.head_dropout != AUTO ? config->model.head_dropout : usual.stack.dropout;
    stack->attention_dropout = usual.stack.attention_dropout;
    return settle(fixed, "head_layers", &config->model.head_layers, &stack->layers, error) &&
           settle(fixed && !c->base.head_guessed, "head_heads", &config->model.head_heads,
                  &stack->heads, error) &&
           settle(fixed, "head_ffn", &config->model.head_ffn, &stack->ffn, error) &&
           settle(fixed, "head_dense", &config->model.head_dense, &s->head.dense, error) &&
           settle_switch(fixed, "pooler", config->model.pooler, &s->head.pooler, error);
}

static bool settle_mexma(Checks *c, Error *error) {
    Config *config = &c->config;
    EncoderShape *e = &c->shape.mexma.encoder;
    StackShape *s = &e->stack;
    if (c->base.config) {
        c->shape = c->base.shape;
    } else {
        *e = usual_encoder();
        s->layers = s->heads = 4;
        s->width = 128;
        e->vocab = c->tokenizer->size;
    }
    if (!settle_sizes(
            c, (Sizes){&s->layers, &s->heads, &s->width, &s->ffn, &e->vocab, &e->context, &s->gelu},
            error))
        return false;
    if (config->model.dropout != AUTO) s->dropout = config->model.dropout;
    s->attention_dropout =
        config->model.attention_dropout != AUTO ? config->model.attention_dropout : 0;
    if (config->data.seq_len == AUTO)
        config->data.seq_len = e->context < USUAL_SENTENCE ? e->context : USUAL_SENTENCE;
    if (config->data.seq_len < 3)
        return FAIL(
            error, BAD_INPUT,
            "data.seq_len must be at least 3, for a sentence's start and end and one token");
    return settle_head(c, error) && mexma_shape_check(&c->shape.mexma, error);
}

bool check_model(Checks *c, Error *error) {
    if (!(c->shape.family == FAMILY_GPT ? settle_gpt : settle_mexma)(c, error)) return false;
    return c->config.data.seq_len <= shape_context(&c->shape) || is_resume(c) ||
           FAIL(error, BAD_INPUT,
                "data.seq_len=%" PRId64 " is longer than the model's context of %" PRId64
                "; lower it%s",
                c->config.data.seq_len, shape_context(&c->shape),
                c->base.config ? "" : ", or raise model.context");
}
