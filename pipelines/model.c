/* The model's shape. */
#include "pipelines/checks.h"

#include <inttypes.h>

/* Settles one size between the key, the base model, and the default in `size`. A checkpoint that
 * disagrees is left to check_resume. */
static bool settle(const Checks *c, const char *name, int64_t *key, int64_t *size, Error *error) {
    if (*key != AUTO && *key != *size && c->base.config && c->progress.step < 0)
        return FAIL(error, BAD_INPUT,
                    "model.%s is %" PRId64 ", but model.init has %" PRId64
                    "; remove the key, or set it to auto",
                    name, *key, *size);
    if (*key == AUTO) *key = *size;
    *size = *key;
    return true;
}

static bool settle_gelu(Checks *c, Error *error) {
    const char *name = c->shape.gelu == ACTIVATION_GELU_EXACT ? "exact" : "tanh",
               *key = c->config.model.gelu;
    if (strcmp(key, "auto") == 0) return config_set_text(&c->config.model.gelu, name, error);
    if (strcmp(key, name) != 0 && c->base.config && c->progress.step < 0)
        return FAIL(error, BAD_INPUT,
                    "model.gelu is %s, but model.init has %s; remove the key, or set it to auto",
                    key, name);
    c->shape.gelu = strcmp(key, "exact") == 0 ? ACTIVATION_GELU_EXACT : ACTIVATION_GELU_TANH;
    return true;
}

/* A model from model.init keeps its own three rates until a key says otherwise. */
static void settle_dropout(Checks *c) {
    double *dropout = &c->config.model.dropout, *attention = &c->config.model.attention_dropout;
    if (*dropout == AUTO && c->plan.origin.init == 0) *dropout = 0;
    if (*dropout != AUTO)
        c->shape.embedding_dropout = c->shape.residual_dropout = c->shape.attention_dropout =
            *dropout;
    if (*attention != AUTO) c->shape.attention_dropout = *attention;
}

bool check_model(Checks *c, Error *error) {
    Config *config = &c->config;
    GptShape *s = &c->shape;
    const int64_t seq_len = config->data.seq_len;
    if (c->base.config)
        *s = c->base.shape;
    else
        *s = (GptShape){.layers = 4,
                        .heads = 4,
                        .width = 128,
                        .vocab = c->tokenizer ? tokenizer_size(c->tokenizer) : 0,
                        .context = seq_len,
                        .gelu = ACTIVATION_GELU_TANH,
                        .norm_epsilon = 1e-5};

    if (!settle(c, "layers", &config->model.layers, &s->layers, error) ||
        !settle(c, "heads", &config->model.heads, &s->heads, error) ||
        !settle(c, "width", &config->model.width, &s->width, error))
        return false;
    if (!c->base.config) s->ffn = 4 * s->width;
    if (!settle(c, "ffn", &config->model.ffn, &s->ffn, error) ||
        !settle(c, "vocab", &config->model.vocab, &s->vocab, error) ||
        !settle(c, "context", &config->model.context, &s->context, error) ||
        !settle_gelu(c, error) || !gpt_shape_check(s, error))
        return false;
    settle_dropout(c);

    if (s->vocab == 0)
        return FAIL(error, BAD_INPUT, "%s has no tokenizer beside it, so model.vocab must be set",
                    path_short(config->data.train));
    if (seq_len > s->context && c->progress.step < 0)
        return FAIL(error, BAD_INPUT,
                    "data.seq_len=%" PRId64 " is longer than the model's context of %" PRId64,
                    seq_len, s->context);
    return true;
}
