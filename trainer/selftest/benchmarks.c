#include "trainer/selftest/benchmarks.h"

#include <string.h>

typedef struct {
    const char *name, *title;
    int64_t layers, heads, width, ffn, vocab, batch, seq_len;
    double dropout, lr;
    int64_t head_layers, head_heads, head_ffn; /* a GPT has no such head */
} Row;

/* Each at full size, then small. A head size of 64 keeps the small ones on a GPU's fast kernels. */
static const Row rows[][2] = {
    {{"gpt2", "GPT-2 124M", 12, 12, 768, 3072, 50257, 64, 1024, 0, 1e-3},
     {"gpt2", "Small GPT-2", 2, 2, 128, 256, 509, 2, 64, 0, 1e-3}},
    {{"baby", "Baby GPT", 6, 6, 384, 1536, 65, 64, 256, 0.2, 1e-3},
     {"baby", "Small baby GPT", 2, 1, 64, 256, 65, 2, 64, 0.2, 1e-3}},
    {{"mexma", "MEXMA large", 24, 16, 1024, 4096, 250002, 150, 80, 0.1, 1e-4, 6, 8, 3072},
     {"mexma", "Small MEXMA", 2, 1, 64, 256, 509, 4, 24, 0.1, 1e-3, 2, 1, 192}},
};

static Shape gpt_shape(const Row *r) {
    return (Shape){FAMILY_GPT,
                   .gpt = {r->layers, r->heads, r->width, r->ffn, r->vocab, r->seq_len,
                           ACTIVATION_GELU_TANH, 1e-5, r->dropout, r->dropout, r->dropout}};
}

/* As pipelines/mexma.yaml has it, with no dropout in attention. */
static Shape mexma_shape(const Row *r) {
    const Activation gelu = ACTIVATION_GELU_EXACT;
    const EncoderShape encoder = {{r->layers, r->heads, r->width, r->ffn, gelu, 1e-5, r->dropout},
                                  .vocab = r->vocab,
                                  .types = 1,
                                  .context = 512,
                                  .first_position = 2,
                                  .deviation = 0.02};
    const HeadShape head = {
        {r->head_layers, r->head_heads, r->width, r->head_ffn, gelu, 1e-12, r->dropout}};
    return (Shape){FAMILY_MEXMA, .mexma = {encoder, head}};
}

bool workload_named(const char *name, bool small, Workload *workload, Error *error) {
    for (size_t i = 0; i < LENGTH(rows); i++) {
        const Row *r = &rows[i][small];
        if (strcmp(r->name, name) != 0) continue;
        const Shape shape = r->head_layers > 0 ? mexma_shape(r) : gpt_shape(r);
        *workload = (Workload){r->name, r->title, shape, r->batch, r->seq_len, r->lr, small};
        return true;
    }
    return FAIL(error, BAD_INPUT, "'%s' is no workload; give " WORKLOAD_NAMES, name);
}
