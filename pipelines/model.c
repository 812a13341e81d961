/* The model's shape, and whether it fits in memory. */
#include "pipelines/checks.h"

#include "common/base/process.h"
#include "common/run/compute.h"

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

/* In bytes. Two roles on one GPU share its memory. */
typedef struct {
    double host, weights;
    double gpu, all_gpus;
    char gpu_name[16];
} Needs;

static bool too_large(const char *where, double needed, double available, Error *error) {
    return FAIL(error, BAD_INPUT,
                "the model is too large for %s: the run needs %s, and %s is available; shrink the "
                "model, set train.recompute, or lower train.batch and raise train.accumulate",
                where, label_bytes((uint64_t)fmin(needed, 1e19)).text,
                label_bytes((uint64_t)available).text);
}

static bool measure(const Checks *c, Compute compute, Purpose purpose, Needs *needs, Error *error) {
    compute.threads = 1;
    compute.unchecked = true;
    Device *device = compute_open(compute, error);
    Instance model = {0};
    bool ok = device && instance_measure(&model, device, &c->shape, &purpose, error);
    double bytes = (double)model.arena.used;
    needs->weights = (double)model.gpt.layout.length * sizeof(float);
    if (ok && device->discrete) {
        /* What is free here already lacks one process's context; a second process needs its own. */
        const double context = 6e8, available = (double)device->ops->free_memory(device);
        const char *name = strchr(compute.device, ':') ? compute.device : "cuda:0";
        needs->gpu = bytes + (strcmp(name, needs->gpu_name) == 0 ? needs->gpu + context : 0);
        needs->all_gpus += bytes;
        snprintf(needs->gpu_name, sizeof needs->gpu_name, "%s", name);
        ok = needs->gpu <= available || too_large("the GPU's memory", needs->gpu, available, error);
    } else {
        needs->host += bytes;
    }
    instance_destroy(&model);
    device_close(device);
    return ok;
}

bool check_memory(Checks *c, Error *error) {
    const Config *config = &c->config;
    const int64_t batch_tokens = config->train.batch * config->data.seq_len;
    Needs needs = {(double)feed_window(config) * (double)(batch_tokens + config->train.batch) *
                   sizeof(int32_t)};
    if (!measure(c, trainer_compute(config), trainer_purpose(config), &needs, error)) return false;
    if (config->run.evaluators > 0) {
        if (!measure(c, evaluator_compute(config), evaluator_purpose(config), &needs, error))
            return false;
        needs.host += needs.weights; /* in transit */
    }

    const double available = (double)memory_available(), copy = 3 * needs.weights;
    c->plan.async = config->checkpoint.async == AUTO ? needs.host + copy < 0.8 * available
                                                     : config->checkpoint.async != 0;
    if (c->plan.async) needs.host += copy;
    if (needs.host > available) return too_large("memory", needs.host, available, error);
    c->plan.planned_bytes = (int64_t)(needs.host + needs.all_gpus);
    if (batch_tokens > MAX_BATCH_TOKENS)
        return FAIL(
            error, BAD_INPUT,
            "train.batch x data.seq_len is %s tokens, and may be at most %s; use train.accumulate",
            label_count(batch_tokens).text, label_count(MAX_BATCH_TOKENS).text);
    return true;
}
