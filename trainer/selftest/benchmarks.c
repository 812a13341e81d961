#include "trainer/selftest/benchmarks.h"

#include <string.h>

typedef struct {
    const char *name, *title, *model_type;
    int64_t layers, heads, width, ffn, vocab, batch, seq_len;
    double dropout, lr;
    int64_t head_layers, head_heads, head_ffn; /* for an objective that has a head */
} Row;

/* Each at full size, then small. A head size of 64 keeps the small ones on a GPU's fast kernels. */
static const Row rows[][2] = {
    {{"gpt2", "GPT-2 124M", "gpt2", 12, 12, 768, 3072, 50257, 64, 1024, 0, 1e-3},
     {"gpt2", "Small GPT-2", "gpt2", 2, 2, 128, 256, 509, 2, 64, 0, 1e-3}},
    {{"baby", "Baby GPT", "gpt2", 6, 6, 384, 1536, 65, 64, 256, 0.2, 1e-3},
     {"baby", "Small baby GPT", "gpt2", 2, 1, 64, 256, 65, 2, 64, 0.2, 1e-3}},
    {{"mexma", "MEXMA large", "xlm-roberta", 24, 16, 1024, 4096, 250002, 150, 80, 0.1, 1e-4, 6, 8,
      3072},
     {"mexma", "Small MEXMA", "xlm-roberta", 2, 1, 64, 256, 509, 4, 24, 0.1, 1e-3, 2, 1, 192}},
};

/* A published size, or a small model of its architecture. */
static Benchmark benchmark_of_preset(const Preset *p, bool small) {
    ModelConfig model = architecture_defaults(architecture_of_preset(p->name));
    TransformerConfig *t = &model.transformer;
    t->layers = small ? 2 : p->layers;
    t->heads = small ? 2 : p->heads;
    t->kv_heads = small ? 1 : p->kv_heads;
    t->width = small ? 128 : p->width;
    t->head_size = small ? 64 : p->head_size;
    t->ffn = small ? 192 : p->ffn;
    t->vocab = small ? 509 : p->vocab;
    t->context = small ? 64 : 1024;
    t->rope.theta = p->rope_theta;
    return (Benchmark){.name = p->name,
                       .title = p->name,
                       .model = model,
                       .batch = small ? 2 : 32,
                       .seq_len = t->context,
                       .lr = 1e-3,
                       .small = small};
}

static Benchmark benchmark_of(const Row *r, bool small) {
    ModelConfig model = architecture_defaults(architecture_of_type(r->model_type));
    TransformerConfig *t = &model.transformer, *head = &model.head.transformer;
    t->layers = r->layers;
    t->heads = r->heads;
    t->width = r->width;
    t->ffn = r->ffn;
    t->vocab = r->vocab;
    if (t->context == 0) t->context = r->seq_len;
    t->embedding_dropout = t->residual_dropout = r->dropout;
    t->attention_dropout = model.objective->no_attention_dropout ? 0 : r->dropout;
    if (model.objective->head) {
        model.head = model.objective->head->defaults(t);
        head->layers = r->head_layers;
        head->heads = r->head_heads;
        head->ffn = r->head_ffn;
    }
    return (Benchmark){.name = r->name,
                       .title = r->title,
                       .model = model,
                       .batch = r->batch,
                       .seq_len = r->seq_len,
                       .lr = r->lr,
                       .small = small};
}

bool benchmark_named(const char *name, bool small, Benchmark *benchmark, Error *error) {
    for (size_t i = 0; i < LENGTH(rows); i++) {
        if (strcmp(rows[i][small].name, name) != 0) continue;
        *benchmark = benchmark_of(&rows[i][small], small);
        return true;
    }
    const Preset *preset = preset_named(name);
    if (preset && has_rope(&architecture_of_preset(name)->defaults)) {
        *benchmark = benchmark_of_preset(preset, small);
        return true;
    }
    return FAIL(error, BAD_INPUT, "'%s' is no workload; give " BENCHMARK_NAMES, name);
}

Benchmark benchmark_for_checks(int index) {
    static const Row odd[CHECKED_MODELS] = {
        {"", "GPT-2", "gpt2", 2, 2, 64, 104, 101, 2, 67, 0.1, 1e-3},
        {"", "Qwen3", "qwen3", 1, 2, 48, 72, 101, 2, 35, 0, 1e-3}};
    Benchmark b = benchmark_of(&odd[index], true);
    if (has_rope(&b.model.transformer)) {
        b.model.transformer.kv_heads = 1;
        b.model.transformer.head_size = 32;
    }
    return b;
}
