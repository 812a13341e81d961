/* Where MEXMA's parameters and activations lie. mexma.c has the computation. */
#include "common/base/random.h"
#include "common/models/mexma.h"

#include <stdio.h>
#include <stdlib.h>

/* Clear of the encoder's dropout sites. */
enum { HEAD_SITE = 1 << 16 };

bool mexma_shape_check(const MexmaShape *s, Error *error) {
    return heads_check(s->encoder.stack.width, s->encoder.stack.heads, "model.heads", error) &&
           (s->head.stack.layers == 0 ||
            heads_check(s->encoder.stack.width, s->head.stack.heads, "model.head_heads", error));
}

static bool create_head(Mexma *m, Error *error) {
    const HeadShape *s = &m->shape.head;
    const int64_t C = s->stack.width, V = m->shape.encoder.vocab;
    Builder b = {&m->layout, PART_HEAD, s->init, (float)m->shape.encoder.deviation};
    if (!stack_create(&m->head, &s->stack, &b, "unmasking_head", HEAD_SITE, error)) return false;
    /* The names count the GELUs between the layers too. */
    for (int64_t i = 0; i < s->dense; i++) {
        char index[24];
        snprintf(index, sizeof index, "%d", (int)(2 * i));
        m->dense[i] = build_linear(&b, "mlp_head", NAMES(index), C, C);
    }
    const Tensor *bias = layout_add(&m->layout, bias_tensor(&b, C, V), vocabulary_padded(V),
                                    "mlp_head.%d.bias", (int)(2 * s->dense));
    m->vocabulary = (Linear){m->encoder.words, bias, C, vocabulary_padded(V), WEIGHT_OUT_IN};
    b.method = INIT_TORCH;
    if (s->pooler) m->pooler = build_linear(&b, "pooler", NAMES("dense"), C, C);
    return true;
}

bool mexma_create(Mexma *m, const MexmaShape *shape, Error *error) {
    *m = (Mexma){.shape = *shape};
    const int64_t head_layers = shape->head.stack.layers;
    const int capacity = encoder_tensors(&shape->encoder) +
                         STACK_TENSORS_PER_LAYER * (int)head_layers + 2 * MAX_DENSE + 3;
    if (!mexma_shape_check(shape, error) || !layout_create(&m->layout, capacity, error) ||
        !encoder_create(&m->encoder, &shape->encoder, &m->layout, error) ||
        (head_layers > 0 && !create_head(m, error)))
        return false;
    layout_finish(&m->layout);
    return true;
}

void mexma_destroy(Mexma *m) {
    layout_destroy(&m->layout);
    encoder_destroy(&m->encoder);
    stack_destroy(&m->head);
    *m = (Mexma){0};
}

static void lay_out_losses(MexmaPass *pass, const Mexma *m, Arena *arena, size_t element) {
    const int64_t N = pass->counts.pairs, C = m->shape.head.stack.width;
    const int64_t targets = pass->head.packing.kept;
    for (int64_t i = 0; i < m->shape.head.dense; i++) {
        pass->dense_linear[i] = arena_take(arena, targets, C, element);
        pass->dense[i] = arena_take(arena, targets, C, element);
    }
    const int64_t most = vocabulary_chunk(m->parameters.device, m->shape.encoder.vocab, INT32_MAX);
    pass->chunk = targets < most ? targets : most;
    pass->logits = arena_take(arena, pass->chunk, m->vocabulary.out_width, element);
    pass->losses = arena_take(arena, targets, 1, sizeof(float));

    SentenceLoss *op = &pass->sentences;
    *op = (SentenceLoss){N, C, .embeddings = pass->embeddings, .d_embeddings = pass->d_embeddings};
    op->alignment = arena_take(arena, N, 1, sizeof(float));
    op->spread = arena_take(arena, N, SIDES, sizeof(float));
    op->units = arena_take(arena, SIDES * N, C, sizeof(float));
    op->factors = arena_take(arena, SIDES * N, 2, sizeof(float));
    op->nearest = arena_take(arena, N, SIDES, sizeof(int32_t));
}

/* For the rows that the two packings count. Returns the bytes. */
static size_t lay_out(MexmaPass *pass, const Mexma *m, Arena arena, StackMode mode) {
    const size_t element = m->parameters.device->element_size;
    const int64_t N = pass->counts.pairs, C = m->shape.head.stack.width;
    StackShape widest = m->shape.encoder.stack;
    if (m->head.shape.ffn > widest.ffn) widest.ffn = m->head.shape.ffn;
    if (m->head.shape.heads > widest.heads) widest.heads = m->head.shape.heads;

    pass->encoder.stack.mode = pass->head.mode = mode;
    workspace_lay_out(&pass->work, &arena, mode, pass->encoder.stack.packing.rows, &widest,
                      element);
    encoder_pass_lay_out(&pass->encoder, &m->encoder, &arena, element);
    stack_pass_lay_out(&pass->head, &m->head, &arena, element);
    void **sentences[] = {&pass->firsts, &pass->embeddings, &pass->d_embeddings, &pass->d_firsts};
    for (size_t i = 0; i < LENGTH(sentences); i++)
        *sentences[i] = arena_take(&arena, SIDES * N, C, element);
    pass->head_in = arena_take(&arena, pass->head.packing.rows, C, element);
    lay_out_losses(pass, m, &arena, element);
    return arena.used;
}

/* With every token a target. */
static size_t measure(MexmaPass *pass, const Mexma *m, int64_t tokens, StackMode mode) {
    const Device *device = m->parameters.device;
    const int64_t rows = rows_padded(device, tokens);
    pass->encoder.stack.packing = (Packing){rows_padded(device, 2 * tokens), .kept = rows};
    pass->head.packing = (Packing){rows, .kept = rows};
    return lay_out(pass, m, (Arena){0}, mode);
}

bool mexma_pass_plan(MexmaPass *pass, const Mexma *m, Arena *arena, StackMode mode,
                     const PairLoad *load, Error *error) {
    const Device *device = m->parameters.device;
    const int64_t N = load->pairs, T = load->most_tokens, padded = rows_padded(device, T);
    const size_t maps = (size_t)(rows_padded(device, SIDES * N) + 3 * padded) * sizeof(int32_t) +
                        (size_t)4 * STAGING_ALIGNMENT;
    mexma_pass_destroy(pass);
    *pass = (MexmaPass){mode != STACK_INFER, mode == STACK_RECOMPUTE, .counts.pairs = N};
    pass->head.layers = calloc((size_t)m->head.shape.layers, sizeof(StackActivations));
    if (!pass->head.layers) return FAIL_MEMORY(error);
    if (!encoder_pass_plan(&pass->encoder, &m->encoder, device, arena, 2 * T, 2 * N * SIDES,
                           packing_bytes(padded) + maps, error))
        return false;

    const size_t usual = measure(pass, m, load->usual_tokens, mode);
    const size_t worst = measure(pass, m, T, pass->training ? STACK_RECOMPUTE : STACK_INFER);
    pass->room.size = usual > worst ? usual : worst;
    pass->room.base = arena_take(arena, 1, 1, pass->room.size);
    return true;
}

void mexma_pass_destroy(MexmaPass *pass) {
    encoder_pass_destroy(&pass->encoder);
    free(pass->head.layers);
    *pass = (MexmaPass){0};
}

/* Masked sources, masked targets, clean sources, clean targets. */
static void add_sentences(Batch *batch, const Samples *samples, int64_t first_position,
                          uint64_t noise, int64_t first_draw) {
    for (int64_t round = 0; round < (int64_t)2 * SIDES; round++) {
        const int32_t *ids = round < SIDES ? samples->masked : samples->tokens;
        for (int64_t s = 0, at = 0; s < SIDES * samples->count; at += samples->lengths[s++]) {
            if (s % SIDES != round % SIDES) continue;
            uint64_t key = random_at(noise, (uint64_t)(first_draw + s / SIDES));
            batch_add(batch, ids + at, samples->labels + at, samples->lengths[s], first_position,
                      random_at(key, (uint64_t)round));
        }
    }
}

static void map_encoder_rows(MexmaPass *pass) {
    Batch *batch = &pass->encoder.batch;
    const int64_t N = pass->counts.pairs, T = pass->counts.tokens;
    int32_t *keep = row_map_take(batch, T), *first_rows = row_map_take(batch, SIDES * N);
    int32_t *embedding_at = row_map_take(batch, T), *other_rows = row_map_take(batch, T);
    for (int32_t r = 0; r < T; r++) keep[r] = other_rows[r] = r;
    for (int32_t i = 0; i < SIDES * N; i++) {
        const int32_t row = first_rows[i] = batch->offsets[(i + N) % (SIDES * N)];
        keep[row] = batch->offsets[SIDES * N + i];
        embedding_at[row] = i;
        other_rows[row] = -1;
    }
    pass->encoder.stack.packing = packing_of(batch, batch->sequences, keep, T);
    pass->first_rows = on_device(batch, first_rows);
    pass->embedding_at = on_device(batch, embedding_at);
    pass->other_rows = on_device(batch, other_rows);
}

static void map_head_rows(MexmaPass *pass) {
    Batch *batch = &pass->encoder.batch;
    const int64_t count = pass->counts.targets[0] + pass->counts.targets[1];
    int32_t *keep = row_map_take(batch, count), *targets = row_map_take(batch, count);
    for (int32_t r = 0, kept = 0; r < pass->counts.tokens; r++) {
        if (batch->targets[r] == NO_TARGET) continue;
        keep[kept] = r;
        targets[kept++] = batch->targets[r];
    }
    pass->head.packing = packing_of(batch, SIDES * pass->counts.pairs, keep, count);
    pass->targets = on_device(batch, targets);
}

void mexma_pass_load(MexmaPass *pass, const Mexma *m, const Samples *samples, uint64_t noise,
                     int64_t first_draw) {
    pass->counts = (PairCounts){0};
    count_pairs(samples, &pass->counts);
    batch_start(&pass->encoder.batch, 2 * pass->counts.tokens);
    add_sentences(&pass->encoder.batch, samples, m->shape.encoder.first_position, noise,
                  first_draw);
    map_encoder_rows(pass);
    map_head_rows(pass);

    StackMode mode = pass->training ? STACK_TRAIN : STACK_INFER;
    if (pass->always_recompute ||
        (pass->training && lay_out(pass, m, (Arena){0}, mode) > pass->room.size))
        mode = STACK_RECOMPUTE;
    lay_out(pass, m, pass->room, mode);
}
