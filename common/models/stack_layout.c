/* Where a stack's parameters and activations lie. stack.c has the computation. */
#include "common/models/stack.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

bool stack_create(Stack *stack, const StackShape *s, const Builder *builder, const char *prefix,
                  uint32_t first_site, Error *error) {
    *stack = (Stack){*s, first_site, calloc((size_t)s->layers, sizeof(StackLayer))};
    if (!stack->layers) return FAIL_MEMORY(error);
    const int64_t C = s->width;
    Builder within = *builder, *b = &within;
    within.in_block = true;
    for (int64_t l = 0; l < s->layers; l++) {
        char at[48];
        snprintf(at, sizeof at, "%s.layer.%" PRId64, prefix, l);
        StackLayer *w = &stack->layers[l];
        w->qkv = build_linear(
            b, at, NAMES("attention.self.query", "attention.self.key", "attention.self.value"), C,
            C);
        w->attention_out = build_linear(b, at, NAMES("attention.output.dense"), C, C);
        w->attention_norm = build_norm(b, at, "attention.output.LayerNorm", C, s->norm_epsilon);
        w->up = build_linear(b, at, NAMES("intermediate.dense"), C, s->ffn);
        w->down = build_linear(b, at, NAMES("output.dense"), s->ffn, C);
        w->output_norm = build_norm(b, at, "output.LayerNorm", C, s->norm_epsilon);
    }
    return true;
}

void stack_destroy(Stack *stack) {
    free(stack->layers);
    *stack = (Stack){0};
}

/* `later` is the rows after attention. */
static StackActivations take_layer(Arena *arena, const StackShape *s, int64_t rows, int64_t later,
                                   size_t element, bool training) {
    StackActivations a;
    a.qkv = arena_take(arena, rows, 3 * s->width, element);
    a.attended = arena_take(arena, rows, s->width, element);
    a.log_sum_exp = arena_take(arena, rows, s->heads, sizeof(float));
    a.attention = normed_take(arena, later, s->width, element);
    a.up_linear = training ? arena_take(arena, later, s->ffn, element) : NULL;
    a.up = arena_take(arena, later, s->ffn, element);
    a.output = a.attention;
    if (training)
        a.output = normed_take(arena, later, s->width, element);
    else
        a.output.out = arena_take(arena, later, s->width, element);
    return a;
}

void stack_pass_lay_out(StackPass *pass, const Stack *stack, Arena *arena, size_t element) {
    const StackShape *s = &stack->shape;
    const int64_t rows = pass->packing.rows, kept = pass->packing.kept;
    for (int64_t l = 0; l < s->layers; l++) {
        const int64_t later = l == s->layers - 1 ? kept : rows;
        pass->layers[l] =
            l == 0 || pass->mode == STACK_TRAIN
                ? take_layer(arena, s, rows, later, element, pass->mode != STACK_INFER)
                : pass->layers[0];
        if (l > 0 && pass->mode == STACK_RECOMPUTE)
            pass->layers[l].output.out = arena_take(arena, later, s->width, element);
    }
    pass->kept_attended = arena_take(arena, kept, s->width, element);
    pass->kept_in = arena_take(arena, kept, s->width, element);
}

void workspace_lay_out(Workspace *work, Arena *arena, StackMode mode, int64_t rows,
                       const StackShape *widest, size_t element) {
    const StackShape *s = widest;
    *work = (Workspace){arena_take(arena, rows, s->width, element)};
    if (mode == STACK_INFER) return;
    work->d = arena_take(arena, rows, s->width, element);
    work->d_residual = arena_take(arena, rows, s->width, element);
    work->d_wide = arena_take(arena, rows, s->ffn > 3 * s->width ? s->ffn : 3 * s->width, element);
    work->attention_scratch = arena_take(arena, rows, s->heads, sizeof(float));
}
