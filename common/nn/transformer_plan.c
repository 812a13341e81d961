/* Where a transformer's parameters and activations lie. transformer.c has the arithmetic. */
#include "common/base/number.h"
#include "common/nn/lm_head.h"
#include "common/nn/transformer.h"

#include <inttypes.h>
#include <math.h>

bool transformer_check(const TransformerConfig *c, const char *heads_key, Error *error) {
    if (c->width % c->heads != 0)
        return FAIL(error, BAD_INPUT, "model.width=%" PRId64 " is not divisible by %s=%" PRId64,
                    c->width, heads_key, c->heads);
    return c->width / c->heads <= MAX_HEAD_SIZE ||
           FAIL(error, BAD_INPUT,
                "model.width / %s is %" PRId64 ", and a head may be at most %d wide; raise %s",
                heads_key, c->width / c->heads, MAX_HEAD_SIZE, heads_key);
}

static const Tensor *add_embedding(const LayerOptions *o, const char *name, const char *tied_module,
                                   int64_t rows, int64_t padded_rows, int64_t width) {
    const Tensor table = {.tied_module = tied_module,
                          .rows = rows,
                          .columns = width,
                          .part = o->part,
                          .trainable = true,
                          .decays = true,
                          .padded = padded_rows * width,
                          .std = o->std};
    return name ? layout_add(o->layout, table, "%s.weight", name) : NULL;
}

/* The tensors are added in the order of their use, which is their order in a checkpoint. */
static Block create_block(const TransformerConfig *c, LayerOptions o, int64_t l) {
    const BlockNames *names = c->names->block;
    const Label prefix = label_format("%s.%" PRId64 ".", c->names->blocks, l);
    const int64_t C = c->width;
    const bool pre_norm = c->norm == PRE_NORM;
    o.prefix = prefix.text;
    o.in_block = true;
    LayerOptions residual = o;
    if (c->scaled_init) residual.std *= 1 / sqrtf(2 * (float)c->layers);

    Block b = {.attention = {.heads = c->heads, .causal = c->causal},
               .mlp.activation = c->activation};
    if (pre_norm) b.attention_norm = norm_create(&o, names->attention_norm, C, c->norm_epsilon);
    b.attention.qkv = linear_create(&o, names->qkv, C, 3 * C);
    b.attention.out = linear_create(&residual, NAMES(names->attention_out), C, C);
    if (!pre_norm) b.attention_norm = norm_create(&o, names->attention_norm, C, c->norm_epsilon);
    if (pre_norm) b.mlp_norm = norm_create(&o, names->mlp_norm, C, c->norm_epsilon);
    b.mlp.up = linear_create(&o, NAMES(names->up), C, c->ffn);
    b.mlp.down = linear_create(&residual, NAMES(names->down), c->ffn, C);
    if (!pre_norm) b.mlp_norm = norm_create(&o, names->mlp_norm, C, c->norm_epsilon);
    return b;
}

bool transformer_create(Transformer *t, const TransformerConfig *c, Part part, Layout *layout,
                        Arena *arena, Error *error) {
    const TensorNames *names = c->names;
    const int64_t C = c->width, padded = vocab_padded(c->vocab);
    const LayerOptions o = {.layout = layout,
                            .part = part,
                            .prefix = "",
                            .weights = names->block->weights,
                            .init = c->init,
                            .std = (float)c->init_std,
                            .zero_bias = !c->bias};
    *t = (Transformer){.config = *c, .part = part};
    t->blocks = arena_host(arena, (size_t)c->layers * sizeof *t->blocks, NULL, error);
    if (!t->blocks) return false;

    t->tokens =
        add_embedding(&o, names->tokens, c->untied ? NULL : names->lm_head, c->vocab, padded, C);
    /* Before the blocks, since the ranks sum all that follows a block once that has its gradient.
     */
    const Tensor *head =
        c->untied ? add_embedding(&o, names->lm_head, NULL, c->vocab, padded, C) : t->tokens;
    t->positions = add_embedding(&o, names->positions, NULL, c->first_position + c->context, 0, C);
    t->token_types = add_embedding(&o, names->token_types, NULL, c->token_types, 0, C);
    if (c->norm == POST_NORM && t->tokens)
        t->norm = norm_create(&o, names->norm, C, c->norm_epsilon);
    for (int64_t l = 0; l < c->layers; l++) t->blocks[l] = create_block(c, o, l);
    if (c->norm == PRE_NORM) t->norm = norm_create(&o, names->norm, C, c->norm_epsilon);
    t->lm_head =
        (Linear){.weight = head, .in_width = C, .out_width = padded, .layout = WEIGHT_OUT_IN};
    return true;
}

Workspace workspace_plan(const TransformerConfig *c, Arena *arena, PassMode mode, int64_t rows) {
    Workspace work = {.branch = arena_tensor(arena, rows, c->width)};
    if (!pass_trains(mode)) return work;
    work.d = arena_tensor(arena, rows, c->width);
    work.d_residual = arena_tensor(arena, rows, c->width);
    work.d_wide = arena_tensor(arena, rows, c->ffn > 3 * c->width ? c->ffn : 3 * c->width);
    work.attention_scratch = arena_take(arena, rows, c->heads, sizeof(float));
    return work;
}

/* `outputs` is the rows after attention. */
static BlockActivations plan_block(const Transformer *t, Arena *arena, bool training, int64_t rows,
                                   int64_t outputs) {
    const int64_t C = t->config.width;
    BlockActivations a;
    a.attention_norm = norm_plan(arena, t->config.norm == PRE_NORM ? rows : outputs, C);
    a.attention = attention_plan(&t->blocks->attention, arena, rows);
    a.mlp = mlp_plan(&t->blocks->mlp, arena, outputs, training);
    a.mlp_norm = training ? norm_plan(arena, outputs, C) : a.attention_norm;
    /* A post-norm block's first output is the residual of its second. */
    if (!training && t->config.norm == POST_NORM) a.mlp_norm.out = arena_tensor(arena, outputs, C);
    return a;
}

void pass_plan(TransformerPass *pass, const Transformer *t, Arena *arena, bool selects) {
    const int64_t rows = pass->packing.rows, C = t->config.width, last = t->config.layers - 1;
    const bool pre_norm = t->config.norm == PRE_NORM, training = pass_trains(pass->mode);
    for (int64_t l = 0; l <= last; l++) {
        const int64_t outputs = l == last ? pass->packing.outputs : rows;
        BlockActivations *a = &pass->blocks[l];
        *a = l == 0 || pass->mode == PASS_TRAIN ? plan_block(t, arena, training, rows, outputs)
                                                : pass->blocks[0];
        if (l == 0) continue;
        if (pass->mode == PASS_GENERATE)
            a->attention.qkv = arena_tensor(arena, rows, t->blocks->attention.qkv.out_width);
        if (pass->mode == PASS_RECOMPUTE && pre_norm)
            a->attention_norm.sum = arena_tensor(arena, rows, C);
        if (pass->mode == PASS_RECOMPUTE && !pre_norm)
            a->mlp_norm.out = arena_tensor(arena, outputs, C);
    }
    if (t->tokens)
        pass->norm = pre_norm && !training ? pass->blocks[0].mlp_norm : norm_plan(arena, rows, C);
    if (!selects) return;
    pass->blocks[last].attention.selected = arena_tensor(arena, pass->packing.outputs, C);
    pass->selected_residual = arena_tensor(arena, pass->packing.outputs, C);
}

bool pass_create(TransformerPass *pass, const Transformer *t, Arena *arena, PassMode mode,
                 int64_t tokens, bool selects, Error *error) {
    const int64_t rows = rows_padded(arena->device, tokens);
    *pass = (TransformerPass){.mode = mode, .packing = {.rows = rows, .outputs = rows}};
    pass->blocks = arena_host(arena, (size_t)t->config.layers * sizeof *pass->blocks, NULL, error);
    if (!pass->blocks) return false;
    pass->work = workspace_plan(&t->config, arena, mode, rows);
    pass_plan(pass, t, arena, selects);
    return true;
}
