#include "common/objectives/sentence_pass.h"

#include "common/base/random.h"

/* For the rows of the packing. Returns the bytes. */
static size_t plan_activations(SentencePass *s, const Model *m, Arena arena, PassMode mode) {
    s->encoder.mode = mode;
    s->encoder.work = workspace_plan(&m->config.transformer, &arena, mode, s->encoder.packing.rows);
    pass_plan(&s->encoder, &m->transformer, &arena, pools_one_row(&m->pooler));
    return arena.used;
}

static size_t measure(SentencePass *s, const Model *m, PassMode mode) {
    return plan_activations(s, m, (Arena){.device = m->arena.device}, mode);
}

static size_t measure_tokens(SentencePass *s, const Model *m, int64_t tokens, PassMode mode) {
    const int64_t rows = rows_padded(m->arena.device, tokens);
    s->encoder.packing = (Packing){.rows = rows, .outputs = rows};
    return measure(s, m, mode);
}

bool sentence_pass_plan(SentencePass *s, Model *m, const Workload *w, int columns, Error *error) {
    Arena *arena = &m->arena;
    const int64_t most = w->batch.most_tokens, sentences = columns * w->batch.samples;
    const size_t layers = (size_t)m->config.transformer.layers;
    if (!(s->batch = batch_plan(arena, most, sentences, POOLER_ROW_MAPS, error)) ||
        !(s->encoder.blocks = arena_host(arena, layers * sizeof *s->encoder.blocks, NULL, error)))
        return false;
    s->mode = workload_mode(w);
    pooler_plan(&s->pooled, &m->pooler, arena, sentences, !w->score);
    const size_t usual = measure_tokens(s, m, w->batch.usual_tokens, s->mode);
    s->memory = arena_part(arena, usual, measure_tokens(s, m, most, workload_leanest_mode(w)));
    return true;
}

int64_t pair_tokens_of(const Samples *samples, int columns) {
    int64_t tokens = 0;
    for (int64_t s = 0; s < samples->count * samples->sequences; s++)
        if (s % samples->sequences < columns) tokens += samples->lengths[s];
    return tokens;
}

static void add_column(Batch *batch, const Model *m, const Samples *samples, int column,
                       const Step *step, int64_t index) {
    const int each = samples->sequences;
    for (int64_t s = 0, at = 0; s < each * samples->count; at += samples->lengths[s++])
        if (s % each == column)
            batch_add_sentence(
                batch, samples->tokens + at, NULL, samples->lengths[s],
                m->config.transformer.first_position,
                step ? random_at(step_dropout_key(step, index, s / each), (uint64_t)column) : 0);
}

void *sentence_pass_forward(SentencePass *s, const Model *m, const Samples *samples, int columns,
                            const Step *step, int64_t index) {
    const int64_t *prompts = m->config.prompt_tokens;
    batch_start(s->batch, pair_tokens_of(samples, columns));
    for (int column = 0; column < columns; column++)
        add_column(s->batch, m, samples, column, step, index);
    s->encoder.packing = pooler_packing(&m->pooler, &s->pooled, s->batch, 0,
                                        (int64_t[]){prompts[0], prompts[1], prompts[1]}, columns);
    batch_send(s->batch);
    const bool too_large = s->mode == PASS_TRAIN && measure(s, m, PASS_TRAIN) > s->memory.size;
    plan_activations(s, m, s->memory, too_large ? PASS_RECOMPUTE : s->mode);

    const Parameters *p = &m->parameters;
    return pooler_forward(p, &m->pooler, &s->pooled,
                          transformer_forward(p, &m->transformer, &s->encoder, NULL));
}

void sentence_pass_backward(SentencePass *s, const Model *m, void *d_embeddings) {
    const Parameters *p = &m->parameters;
    const Tensor *tokens = m->transformer.tokens;
    void *d = s->encoder.work.d;
    /* No head has begun the table's gradient, to which the pass only adds. */
    if (!p->accumulate && tokens->trainable)
        p->device->ops->clear(p->device, gradients_of(p, tokens),
                              (size_t)tokens->count * sizeof(float));
    clear_rows(p->device, d, m->pooler.in_width, 0, s->encoder.packing.outputs);
    pooler_backward(p, &m->pooler, &s->pooled, d_embeddings, d);
    transformer_backward(p, &m->transformer, &s->encoder);
}
