/* Where GPT's parameters and activations lie. gpt.c has the computation. */
#include "common/models/builder.h"
#include "common/models/gpt.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static const float deviation = 0.02F;

bool gpt_shape_check(const GptShape *s, Error *error) {
    return heads_check(s->width, s->heads, "model.heads", error);
}

static Norm add_norm(Gpt *gpt, const char *prefix, const char *name) {
    Norm norm = build_norm(&(Builder){&gpt->layout}, prefix, name, gpt->shape.width,
                           gpt->shape.norm_epsilon);
    norm.fixed_bias = gpt->shape.unbiased;
    if (norm.fixed_bias) gpt->layout.parameters -= gpt->shape.width;
    return norm;
}

static Linear add_linear(Gpt *gpt, const char *prefix, const char *name, int64_t in, int64_t out,
                         float scale) {
    Tensor weight = {.rows = in, .columns = out, .deviation = deviation * scale, .outputs = out};
    Linear linear = {.in_width = in, .out_width = out, .layout = WEIGHT_IN_OUT};
    linear.weight = layout_add(&gpt->layout, weight, 0, "%s.%s.weight", prefix, name);
    linear.bias = layout_add(&gpt->layout, (Tensor){.columns = out}, 0, "%s.%s.bias", prefix, name);
    if (gpt->shape.unbiased) {
        linear.bias = NULL;
        gpt->layout.parameters -= out;
    }
    return linear;
}

bool gpt_create(Gpt *gpt, const GptShape *shape, Error *error) {
    const int64_t L = shape->layers, C = shape->width, padded = vocabulary_padded(shape->vocab);
    *gpt = (Gpt){.shape = *shape, .blocks = calloc((size_t)L, sizeof(GptBlock))};
    if (!gpt->blocks) return FAIL_MEMORY(error);
    if (!gpt_shape_check(shape, error) || !layout_create(&gpt->layout, (int)(4 + 12 * L), error))
        return false;

    Tensor table = {.rows = shape->vocab, .columns = C, .deviation = deviation};
    gpt->tokens = layout_add(&gpt->layout, table, padded * C, "transformer.wte.weight");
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

static GptBlockActivations take_block(Arena *arena, const GptShape *s, int64_t rows, size_t element,
                                      bool training) {
    GptBlockActivations block;
    block.norm_1 = normed_take(arena, rows, s->width, element);
    block.norm_2 = training ? normed_take(arena, rows, s->width, element) : block.norm_1;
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
    const Device *device = gpt->parameters.device;
    const int64_t rows = rows_padded(device, sequences * length);
    const size_t element = device->element_size;
    const bool training = gpt_trains(mode);
    gpt_pass_destroy(pass);
    *pass = (GptPass){.mode = mode, .blocks = calloc((size_t)s->layers, sizeof *pass->blocks)};
    if (!pass->blocks) return FAIL_MEMORY(error);

    if (!batch_plan(&pass->batch, device, arena, sequences * length, sequences, 0, error))
        return false;
    for (int64_t l = 0; l < s->layers; l++) {
        pass->blocks[l] = l == 0 || mode == GPT_TRAIN
                              ? take_block(arena, s, rows, element, training)
                              : pass->blocks[0];
        if (l > 0 && mode == GPT_RECOMPUTE)
            pass->blocks[l].norm_1.sum = arena_take(arena, rows, s->width, element);
        if (l > 0 && mode == GPT_GENERATE)
            pass->blocks[l].qkv = arena_take(arena, rows, 3 * s->width, element);
    }
    pass->final = training ? normed_take(arena, rows, s->width, element) : pass->blocks[0].norm_1;
    pass->branch = arena_take(arena, rows, s->width, element);
    pass->chunk = mode == GPT_GENERATE ? 1 : vocabulary_chunk(device, s->vocab, rows);
    pass->logits = arena_take(arena, pass->chunk, gpt->head.out_width, element);
    pass->losses = arena_take(arena, rows, 1, sizeof(float));
    if (training) {
        pass->attention_scratch = arena_take(arena, rows, s->heads, sizeof(float));
        pass->d_residual = arena_take(arena, rows, s->width, element);
        pass->d_narrow = arena_take(arena, rows, s->width, element);
        pass->d_wide =
            arena_take(arena, rows, s->ffn > 3 * s->width ? s->ffn : 3 * s->width, element);
    }
    return true;
}

void gpt_pass_destroy(GptPass *pass) {
    batch_destroy(&pass->batch);
    free(pass->blocks);
    *pass = (GptPass){0};
}
