/* The model's shape, and whether it fits in memory. */
#include "pipelines/checks.h"

#include "common/base/process.h"
#include "common/run/compute.h"
#include "kernels/device.h"

#include <inttypes.h>
#include <math.h>

/* Keeps a micro-batch within one message. */
enum { MAX_BATCH_TOKENS = 1 << 22 };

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

static bool measure(const Checks *c, const char *device_name, Purpose purpose, double *bytes,
                    double *weights, Error *error) {
    Device *device = compute_open(device_name, 1, error);
    Instance model = {0};
    bool ok = device && instance_measure(&model, device, &c->shape, &purpose, error);
    *bytes += (double)model.arena.used;
    *weights = (double)model.gpt.layout.length * sizeof(float);
    instance_destroy(&model);
    device_close(device);
    return ok;
}

bool check_memory(Checks *c, Error *error) {
    const Config *config = &c->config;
    const int64_t batch_tokens = config->train.batch * config->data.seq_len;
    double weights, needed = (double)feed_window(config) *
                             (double)(batch_tokens + config->train.batch) * sizeof(int32_t);
    if (!measure(c, config->run.device, trainer_purpose(config), &needed, &weights, error))
        return false;
    if (config->run.evaluators > 0) {
        if (!measure(c, config->eval.device, evaluator_purpose(config), &needed, &weights, error))
            return false;
        needed += weights; /* in transit */
    }

    const double available = (double)memory_available(), copy = 3 * weights;
    c->plan.async = config->checkpoint.async == AUTO ? needed + copy < 0.8 * available
                                                     : config->checkpoint.async != 0;
    if (c->plan.async) needed += copy;
    if (needed > available)
        return FAIL(error, BAD_INPUT,
                    "the model is too large for memory: the run needs %s, and %s is available; "
                    "shrink the model, or lower train.batch and raise train.accumulate",
                    label_bytes((uint64_t)fmin(needed, 1e19)).text,
                    label_bytes((uint64_t)available).text);
    c->plan.planned_bytes = (int64_t)needed;
    if (batch_tokens > MAX_BATCH_TOKENS)
        return FAIL(
            error, BAD_INPUT,
            "train.batch x data.seq_len is %s tokens, and may be at most %s; use train.accumulate",
            label_count(batch_tokens).text, label_count(MAX_BATCH_TOKENS).text);
    return true;
}
