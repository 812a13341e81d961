/* Where GPT's parameters and activations lie. gpt.c has the computation. */
#include "common/models/gpt.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static const float deviation = 0.02F;

bool gpt_shape_check(const GptShape *s, Error *error) {
    if (s->width % s->heads != 0)
        return FAIL(error, BAD_INPUT,
                    "model.width=%" PRId64 " is not divisible by model.heads=%" PRId64, s->width,
                    s->heads);
    if (s->width / s->heads > MAX_HEAD_SIZE)
        return FAIL(error, BAD_INPUT,
                    "model.width / model.heads is %" PRId64
                    ", and a head may be at most %d wide; raise model.heads",
                    s->width / s->heads, MAX_HEAD_SIZE);
    return true;
}

static Norm add_norm(Gpt *gpt, const char *prefix, const char *name) {
    Tensor ones = {.columns = gpt->shape.width, .mean = 1}, zeros = {.columns = gpt->shape.width};
    Norm norm = {.epsilon = (float)gpt->shape.norm_epsilon};
    norm.gain = layout_add(&gpt->layout, ones, 0, "%s.%s.weight", prefix, name);
    norm.bias = layout_add(&gpt->layout, zeros, 0, "%s.%s.bias", prefix, name);
    return norm;
}

static Linear add_linear(Gpt *gpt, const char *prefix, const char *name, int64_t in, int64_t out,
                         float scale) {
    Tensor weight = {.rows = in, .columns = out, .deviation = deviation * scale};
    Linear linear = {.in_width = in, .out_width = out, .layout = WEIGHT_IN_OUT};
    linear.weight = layout_add(&gpt->layout, weight, 0, "%s.%s.weight", prefix, name);
    linear.bias = layout_add(&gpt->layout, (Tensor){.columns = out}, 0, "%s.%s.bias", prefix, name);
    return linear;
}

bool gpt_create(Gpt *gpt, const GptShape *shape, Error *error) {
    const int64_t L = shape->layers, C = shape->width, padded = vocabulary_padded(shape->vocab);
    *gpt = (Gpt){.shape = *shape, .blocks = calloc((size_t)L, sizeof(GptBlock))};
    if (!gpt->blocks) return FAIL_MEMORY(error);
    if (!gpt_shape_check(shape, error) || !layout_create(&gpt->layout, (int)(4 + 12 * L), error))
        return false;

    Tensor table = {.rows = shape->vocab, .columns = C, .deviation = deviation};
    gpt->tokens = layout_add(&gpt->layout, table, padded, "transformer.wte.weight");
    table.rows = shape->context;
    gpt->positions = layout_add(&gpt->layout, table, 0, "transformer.wpe.weight");
    /* The 2 L branches into the residual stream start small, so that their sum does not grow. */
    float residual = 1 / sqrtf(2 * (float)L);
    for (int64_t l = 0; l < L; l++) {
        char prefix[40];
        snprintf(prefix, sizeof prefix, "transformer.h.%" PRId64, l);
        GptBlock *block = &gpt->blocks[l];
        block->norm_1 = add_norm(gpt, prefix, "ln_1");
        block->qkv = add_linear(gpt, prefix, "attn.c_attn", C, 3 * C, 1);
        block->attention_out = add_linear(gpt, prefix, "attn.c_proj", C, C, residual);
        block->norm_2 = add_norm(gpt, prefix, "ln_2");
        block->up = add_linear(gpt, prefix, "mlp.c_fc", C, shape->ffn, 1);
        block->down = add_linear(gpt, prefix, "mlp.c_proj", shape->ffn, C, residual);
    }
    gpt->final_norm = add_norm(gpt, "transformer", "ln_f");
    gpt->head = (Linear){gpt->tokens, NULL, C, padded, WEIGHT_OUT_IN};
    layout_finish(&gpt->layout);
    return true;
}

void gpt_destroy(Gpt *gpt) {
    layout_destroy(&gpt->layout);
    free(gpt->blocks);
    *gpt = (Gpt){0};
}

static Normed take_normed(Arena *arena, int64_t rows, int64_t width, size_t element) {
    Normed normed;
    normed.sum = arena_take(arena, rows, width, element);
    normed.out = arena_take(arena, rows, width, element);
    normed.statistics = arena_take(arena, rows, 2, sizeof(float));
    return normed;
}

static GptBlockActivations take_block(Arena *arena, const GptShape *s, int64_t rows, size_t element,
                                      bool training) {
    GptBlockActivations block;
    block.norm_1 = take_normed(arena, rows, s->width, element);
    block.norm_2 = training ? take_normed(arena, rows, s->width, element) : block.norm_1;
    block.qkv = arena_take(arena, rows, 3 * s->width, element);
    block.attended = arena_take(arena, rows, s->width, element);
    block.log_sum_exp = arena_take(arena, rows, s->heads, sizeof(float));
    block.up_linear = training ? arena_take(arena, rows, s->ffn, element) : NULL;
    block.up = arena_take(arena, rows, s->ffn, element);
    return block;
}

bool gpt_pass_plan(GptPass *pass, const Gpt *gpt, Arena *arena, GptMode mode, int64_t sequences,
                   int64_t length, Error *error) {
    const GptShape *s = &gpt->shape;
    const int64_t rows = sequences * length;
    const size_t element = gpt->parameters.device->element_size;
    const bool training = gpt_trains(mode);
    gpt_pass_destroy(pass);
    *pass = (GptPass){.mode = mode, .blocks = calloc((size_t)s->layers, sizeof *pass->blocks)};
    if (!pass->blocks) return FAIL_MEMORY(error);

    batch_plan(&pass->batch, arena, rows, sequences);
    for (int64_t l = 0; l < s->layers; l++) {
        pass->blocks[l] = l == 0 || mode == GPT_TRAIN
                              ? take_block(arena, s, rows, element, training)
                              : pass->blocks[0];
        if (l > 0 && mode == GPT_RECOMPUTE)
            pass->blocks[l].norm_1.sum = arena_take(arena, rows, s->width, element);
        if (l > 0 && mode == GPT_GENERATE)
            pass->blocks[l].qkv = arena_take(arena, rows, 3 * s->width, element);
    }
    pass->final = training ? take_normed(arena, rows, s->width, element) : pass->blocks[0].norm_1;
    pass->branch = arena_take(arena, rows, s->width, element);
    pass->chunk =
        mode == GPT_GENERATE ? 1 : vocabulary_chunk(gpt->parameters.device, s->vocab, rows);
    pass->logits = arena_take(arena, pass->chunk, gpt->head.out_width, element);
    pass->losses = arena_take(arena, rows, 1, sizeof(float));
    if (training) {
        pass->attention_scratch = arena_take(arena, rows, s->heads, sizeof(float));
        pass->d_residual = arena_take(arena, rows, s->width, element);
        pass->d_narrow = arena_take(arena, rows, s->width, element);
        pass->d_wide =
            arena_take(arena, rows, s->ffn > 3 * s->width ? s->ffn : 3 * s->width, element);
    }
    return !arena->base || batch_create(&pass->batch, arena->device, error);
}

void gpt_pass_destroy(GptPass *pass) {
    batch_destroy(&pass->batch);
    free(pass->blocks);
    *pass = (GptPass){0};
}
