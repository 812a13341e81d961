/* A micro-batch's rows and activations. All four encodings of a pair are in one packed batch. */
#include "common/base/random.h"
#include "common/models/model.h"
#include "common/objectives/mexma/mexma.h"

/* Five maps of our own, the head's packing and the pooler's. */
enum { ROW_MAPS = 5 + 3 + POOLER_ROW_MAPS };

void mexma_count_items(const Samples *samples, LossCounts *counts) {
    const int32_t *label = samples->labels;
    counts->items[TERM_CLS] += samples->count;
    counts->items[TERM_KOLEO] += SIDES * samples->count;
    counts->items[TERM_CONTRASTIVE] += SIDES * samples->count;
    for (int64_t s = 0; s < SIDES * samples->count; s++) {
        counts->tokens += samples->lengths[s];
        for (int32_t i = 0; i < samples->lengths[s]; i++)
            counts->items[TERM_SRC_MLM + s % SIDES] += *label++ != NO_TARGET;
    }
}

static void plan_losses(Mexma *m, const ModelConfig *config, Arena *arena) {
    const int64_t pairs = m->counts.items[TERM_CLS], C = config->transformer.width;
    const int64_t targets = m->head_pass.packing.outputs;
    void **sentences[] = {&m->pooled, &m->before_tanh, &m->after_tanh, &m->d_pooled[0],
                          &m->d_pooled[1]};
    for (size_t i = 0; i < LENGTH(sentences); i++)
        *sentences[i] = arena_tensor(arena, SIDES * pairs, C);
    m->head_in = arena_tensor(arena, m->head_pass.packing.rows, C);
    for (int64_t i = 0; i < config->head.dense; i++) {
        m->dense_linear[i] = arena_tensor(arena, targets, C);
        m->dense_out[i] = arena_tensor(arena, targets, C);
    }
    m->lm_head = lm_head_plan(arena, config->transformer.vocab, targets, false);

    SentenceLoss *op = &m->sentence_loss;
    *op = (SentenceLoss){.pairs = pairs, .width = m->pooler.width};
    pooler_plan(&m->pooler_activations, &m->pooler, arena, SIDES * pairs, pass_trains(m->mode));
    op->d_embeddings = arena_tensor(arena, SIDES * pairs, op->width);
    op->alignment = arena_take(arena, pairs, 1, sizeof(float));
    op->spread = arena_take(arena, pairs, SIDES, sizeof(float));
    op->units = arena_take(arena, SIDES * pairs, op->width, sizeof(float));
    op->factors = arena_take(arena, SIDES * pairs, 2, sizeof(float));
    op->nearest = arena_take(arena, pairs, SIDES, sizeof(int32_t));
}

/* For the rows of the two packings. Returns the bytes. */
static size_t plan_activations(const Model *model, Arena arena, PassMode mode) {
    Mexma *m = model->objective_state;
    TransformerConfig widest = model->config.transformer;
    if (m->head.config.ffn > widest.ffn) widest.ffn = m->head.config.ffn;
    if (m->head.config.heads > widest.heads) widest.heads = m->head.config.heads;

    m->encoder_pass.mode = m->head_pass.mode = mode;
    m->encoder_pass.work = m->head_pass.work =
        workspace_plan(&widest, &arena, mode, m->encoder_pass.packing.rows);
    pass_plan(&m->encoder_pass, &model->transformer, &arena, pools_one_row(&m->pooler));
    pass_plan(&m->head_pass, &m->head, &arena, true);
    plan_losses(m, &model->config, &arena);
    return arena.used;
}

static size_t measure(const Model *model, PassMode mode) {
    return plan_activations(model, (Arena){.device = model->arena.device}, mode);
}

/* With every token a target. */
static size_t measure_tokens(const Model *model, int64_t tokens, PassMode mode) {
    Mexma *m = model->objective_state;
    const Device *device = model->arena.device;
    const int64_t rows = rows_padded(device, tokens);
    const int64_t pooled = m->in_place                 ? 0
                           : pools_one_row(&m->pooler) ? SIDES * m->counts.items[TERM_CLS]
                                                       : tokens;
    m->encoder_pass.packing = (Packing){.rows = rows_padded(device, 2 * tokens),
                                        .outputs = rows_padded(device, tokens + pooled)};
    m->head_pass.packing = (Packing){.rows = rows, .outputs = rows};
    return measure(model, mode);
}

bool mexma_plan(Model *model, const Workload *w, Error *error) {
    Mexma *m = model->objective_state;
    Arena *arena = &model->arena;
    const int64_t pairs = w->batch.samples, most = w->batch.most_tokens;
    const int64_t encoder_layers = model->config.transformer.layers;
    const size_t blocks = (size_t)(encoder_layers + m->head.config.layers);
    m->encoder_pass.blocks = arena_host(arena, blocks * sizeof(BlockActivations), NULL, error);
    if (!m->encoder_pass.blocks ||
        !(m->batch = batch_plan(arena, 2 * most, 2 * pairs * SIDES, ROW_MAPS, error)))
        return false;
    m->head_pass.blocks = m->encoder_pass.blocks + encoder_layers;
    m->mode = workload_mode(w);
    m->counts.items[TERM_CLS] = pairs;

    const size_t usual = measure_tokens(model, w->batch.usual_tokens, m->mode);
    m->memory = arena_part(arena, usual, measure_tokens(model, most, workload_leanest_mode(w)));
    return !w->settings || w->settings->loss.contrastive == 0 ||
           (m->contrastive =
                contrastive_loss_plan(model, w, TERM_CONTRASTIVE, SIDES, m->pooler.width, error));
}

/* Masked sources, masked targets, clean sources, clean targets. */
static void add_sentences(Batch *batch, const Samples *samples, int64_t first_position,
                          const Step *step, int64_t index) {
    /* A stored run may have an ordinary token at its model's padding id, and trained on it so. */
    const bool counts_all = step && step->config->data.version == 1;
    for (int64_t round = 0; round < (int64_t)2 * SIDES; round++) {
        const int32_t *ids = round < SIDES ? samples->masked : samples->tokens;
        for (int64_t s = 0, at = 0; s < SIDES * samples->count; at += samples->lengths[s++]) {
            if (s % SIDES != round % SIDES) continue;
            (counts_all ? batch_add : batch_add_sentence)(
                batch, ids + at, samples->labels + at, samples->lengths[s], first_position,
                step ? random_at(step_dropout_key(step, index, s / SIDES), (uint64_t)round) : 0);
        }
    }
}

static Packing pack_in_place(Batch *batch, int64_t N, int64_t T) {
    int32_t *rows = batch_row_map(batch, T);
    for (int32_t r = 0; r < T; r++) rows[r] = r;
    for (int64_t i = 0; i < SIDES * N; i++)
        rows[batch->offsets[(i + N) % (SIDES * N)]] = batch->offsets[SIDES * N + i];
    return batch_packing(batch, batch->sequences, rows, T);
}

static void map_encoder_rows(Mexma *m, const int64_t prompt_tokens[SIDES]) {
    Batch *batch = m->batch;
    const int64_t N = m->counts.items[TERM_CLS], T = m->counts.tokens;
    m->encoder_pass.packing = m->in_place ? pack_in_place(batch, N, T)
                                          : pooler_packing(&m->pooler, &m->pooler_activations,
                                                           batch, SIDES * N, prompt_tokens, SIDES);
    int32_t *first_rows = batch_row_map(batch, SIDES * N), *pooled_at = batch_row_map(batch, T);
    int32_t *other_rows = batch_row_map(batch, m->encoder_pass.packing.outputs);
    for (int32_t r = 0; r < T; r++) other_rows[r] = r;
    for (int32_t i = 0; i < SIDES * N; i++) {
        const int32_t row = first_rows[i] = batch->offsets[(i + N) % (SIDES * N)];
        pooled_at[row] = i;
        other_rows[row] = -1;
    }
    m->first_rows = on_device(batch, first_rows);
    m->pooled_at = on_device(batch, pooled_at);
    m->other_rows = on_device(batch, other_rows);
}

static void map_head_rows(Mexma *m) {
    Batch *batch = m->batch;
    const int64_t count = m->counts.items[TERM_SRC_MLM] + m->counts.items[TERM_TRG_MLM];
    int32_t *output_rows = batch_row_map(batch, count), *targets = batch_row_map(batch, count);
    for (int32_t r = 0, outputs = 0; r < m->counts.tokens; r++) {
        if (batch->targets[r] == NO_TARGET) continue;
        output_rows[outputs] = r;
        targets[outputs++] = batch->targets[r];
    }
    m->head_pass.packing =
        batch_packing(batch, SIDES * m->counts.items[TERM_CLS], output_rows, count);
    m->targets = on_device(batch, targets);
}

void mexma_send_batch(Model *model, const Samples *samples, const Step *step, int64_t index) {
    Mexma *m = model->objective_state;
    m->counts = (LossCounts){0};
    mexma_count_items(samples, &m->counts);
    batch_start(m->batch, 2 * m->counts.tokens);
    add_sentences(m->batch, samples, model->config.transformer.first_position, step, index);
    map_encoder_rows(m, model->config.prompt_tokens);
    map_head_rows(m);
    batch_send(m->batch);

    const bool too_large = m->mode == PASS_TRAIN && measure(model, PASS_TRAIN) > m->memory.size;
    plan_activations(model, m->memory, too_large ? PASS_RECOMPUTE : m->mode);
}
