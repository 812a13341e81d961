/* The transformer's forward and backward passes.
 *
 * The residual sum, the dropout on its branch and the norm after it are one kernel. So a
 * pre-norm block leaves its last sum to the next block, or to the final norm. */
#include "common/nn/transformer.h"

/* A dropout mask is a hash of its site, so stored runs depend on these. Block l adds 3 l. */
enum { SITE_EMBEDDINGS, SITE_ATTENTION, SITE_ATTENTION_OUT, SITE_MLP_OUT };
enum { SITES_PER_BLOCK = 3, HEAD_SITES = 65535 };

/* One block in one pass. */
typedef struct {
    const Parameters *p;
    const Block *w;
    BlockActivations *a;
    const Workspace *work;
    Packing packing;
    int64_t width;
    void *selected_residual;
    void *branch; /* where a sub-layer leaves its output */
    Dropout attention_dropout, attention_out_dropout, mlp_out_dropout;
} BlockPass;

/* The residual stream of a pre-norm model: residual + dropout(branch), not yet added up. */
typedef struct {
    const void *residual;
    Branch branch;
} PendingSum;

static Dropout dropout_at(const Transformer *t, const TransformerPass *pass, int64_t l, int site,
                          const uint64_t *keys) {
    const double probability = site == SITE_EMBEDDINGS  ? t->config.embedding_dropout
                               : site == SITE_ATTENTION ? t->config.attention_dropout
                                                        : t->config.residual_dropout;
    const int64_t first = (t->part == PART_HEAD ? HEAD_SITES : 0) + SITES_PER_BLOCK * l;
    return (Dropout){.probability = pass_trains(pass->mode) ? (float)probability : 0,
                     .site = (uint32_t)(first + site),
                     .keys = keys};
}

static BlockPass block_pass(const Parameters *p, const Transformer *t, TransformerPass *pass,
                            int64_t l) {
    Packing packing = pass->packing;
    if (l < t->config.layers - 1) {
        packing.outputs = packing.rows;
        packing.output_rows = packing.output_index = NULL;
        packing.output_keys = packing.keys;
    }
    return (BlockPass){
        .p = p,
        .w = &t->blocks[l],
        .a = &pass->blocks[l],
        .work = &pass->work,
        .packing = packing,
        .width = t->config.width,
        .selected_residual = pass->selected_residual,
        .branch = pass->work.branch,
        .attention_dropout = dropout_at(t, pass, l, SITE_ATTENTION, packing.keys),
        .attention_out_dropout = dropout_at(t, pass, l, SITE_ATTENTION_OUT, packing.output_keys),
        .mlp_out_dropout = dropout_at(t, pass, l, SITE_MLP_OUT, packing.output_keys),
    };
}

/* [rows, width] -> [outputs, width] */
static Branch attention(const BlockPass *b, const void *x) {
    b->a->attention.adapters = b->work->adapters;
    attention_forward(b->p, &b->w->attention, &b->a->attention, &b->packing, b->attention_dropout,
                      x, b->branch);
    return (Branch){.rows = b->packing.outputs,
                    .values = b->branch,
                    .dropout = b->attention_out_dropout,
                    .bias = b->w->attention.out.bias};
}

/* [outputs, width] -> [outputs, width] */
static Branch mlp(const BlockPass *b, const void *x, void *out) {
    b->a->mlp.adapters = with_keys(b->work->adapters, b->packing.output_keys);
    mlp_forward(b->p, &b->w->mlp, &b->a->mlp, b->packing.outputs, x, out);
    return (Branch){.rows = b->packing.outputs,
                    .values = out,
                    .dropout = b->mlp_out_dropout,
                    .bias = b->w->mlp.down.bias};
}

/* The rows of a residual that go on after attention. */
static const void *selected_rows(const BlockPass *b, const void *x) {
    return gather_rows(b->p, x, b->packing.output_rows, b->packing.outputs, b->width,
                       b->selected_residual);
}

/* Goes back through the norm that follows attention. The residual's gradient gets all its rows. */
static const void *selected_rows_backward(const BlockPass *b, const Norm *norm,
                                          const NormActivations *a, NormBackward op) {
    void *d_residual = op.d_residual;
    if (b->packing.output_rows) op.d_residual = b->selected_residual;
    const void *d_branch = add_norm_backward(b->p, norm, a, op);
    gather_rows(b->p, op.d_residual, b->packing.output_index, b->packing.rows, b->width,
                d_residual);
    return d_branch;
}

/* Pre-norm, as in GPT-2 (Radford et al., 2019) and Llama (Touvron et al., 2023):
 *     x = x + Attention(Norm(x))
 *     x = x + MLP(Norm(x)) */
static PendingSum pre_norm_forward(const BlockPass *b, PendingSum x) {
    NormActivations *first = &b->a->attention_norm, *second = &b->a->mlp_norm;
    add_norm_forward(b->p, &b->w->attention_norm, first, x.residual, x.branch);
    const Branch attended = attention(b, first->out);
    add_norm_forward(b->p, &b->w->mlp_norm, second, selected_rows(b, first->sum), attended);
    return (PendingSum){.residual = second->sum, .branch = mlp(b, second->out, b->branch)};
}

/* `d_residual` holds the stream's gradient. Returns that of the branch before the block. */
static const void *pre_norm_backward(const BlockPass *b, const void *d_branch) {
    const Workspace *work = b->work;
    const NormBackward stream = {.d_out = work->d,
                                 .d_sum = work->d_residual,
                                 .d_residual = work->d_residual,
                                 .d_branch = work->branch};
    mlp_backward(b->p, &b->w->mlp, &b->a->mlp, work, d_branch, work->d, false);
    d_branch = selected_rows_backward(b, &b->w->mlp_norm, &b->a->mlp_norm, stream);
    attention_backward(b->p, &b->w->attention, &b->a->attention, work, d_branch, false);
    return add_norm_backward(b->p, &b->w->attention_norm, &b->a->attention_norm, stream);
}

/* Rebuilds the activations from the block's input. `work->d` is the one buffer that is free. */
static void pre_norm_recompute(BlockPass b) {
    const NormActivations *first = &b.a->attention_norm;
    NormActivations again = {.sum = b.work->d, .out = first->out, .statistics = first->statistics};
    b.branch = b.work->d;
    add_norm_forward(b.p, &b.w->attention_norm, &again, NULL,
                     (Branch){.rows = b.packing.rows, .values = first->sum});
    add_norm_forward(b.p, &b.w->mlp_norm, &b.a->mlp_norm, first->sum, attention(&b, first->out));
    mlp(&b, b.a->mlp_norm.out, NULL);
}

/* Post-norm, as in BERT (Devlin et al., 2019):
 *     x = LayerNorm(x + Attention(x))
 *     x = LayerNorm(x + MLP(x)) */
static void *post_norm_forward(const BlockPass *b, const void *x) {
    NormActivations *first = &b->a->attention_norm, *second = &b->a->mlp_norm;
    const Branch attended = attention(b, x);
    add_norm_forward(b->p, &b->w->attention_norm, first, selected_rows(b, x), attended);
    add_norm_forward(b->p, &b->w->mlp_norm, second, first->out, mlp(b, first->out, b->branch));
    return second->out;
}

/* `d` holds the output's gradient, and then the input's. Each sub-layer adds to its residual's. */
static void post_norm_backward(const BlockPass *b) {
    const Workspace *work = b->work;
    const void *d_branch = add_norm_backward(
        b->p, &b->w->mlp_norm, &b->a->mlp_norm,
        (NormBackward){.d_out = work->d, .d_residual = work->d_residual, .d_branch = work->branch});
    mlp_backward(b->p, &b->w->mlp, &b->a->mlp, work, d_branch, work->d_residual, true);
    d_branch = selected_rows_backward(
        b, &b->w->attention_norm, &b->a->attention_norm,
        (NormBackward){.d_out = work->d_residual, .d_residual = work->d, .d_branch = work->branch});
    attention_backward(b->p, &b->w->attention, &b->a->attention, work, d_branch, true);
}

static const void *table_of(const Parameters *p, const Tensor *table) {
    return table && only_rounded(p, table) ? operand_of(p, table) : weights_of(p, table);
}

/* token + position + type: [rows] -> [rows, width] */
static Branch embed_forward(const Parameters *p, const Transformer *t,
                            const TransformerPass *pass) {
    const EmbedForward op = {
        .rows = pass->packing.rows,
        .width = t->config.width,
        .tokens = pass->packing.tokens,
        .positions = pass->packing.positions,
        .token_table = table_of(p, t->tokens),
        .position_table = table_of(p, t->positions),
        .type = table_of(p, t->token_types),
        .rounded = only_rounded(p, t->tokens),
        .out = pass->work.branch,
    };
    p->device->ops->embed_forward(p->device, &op);
    return (Branch){.rows = op.rows, .values = op.out};
}

static void embed_backward(const Parameters *p, const Transformer *t, const TransformerPass *pass,
                           const void *d_out) {
    const EmbedBackward op = {
        .rows = pass->packing.used,
        .width = t->config.width,
        .tokens = pass->packing.tokens,
        .positions = pass->packing.positions,
        .d_out = d_out,
        .d_token_table = gradients_of(p, t->tokens),
        .d_position_table = gradients_of(p, t->positions),
        .d_type = gradients_of(p, t->token_types),
        .padding_id = t->config.after_padding - 1,
    };
    /* It adds to the rows that the batch uses, so a step's first pass clears the rest. */
    const Tensor *untied[] = {t->config.untied ? t->tokens : NULL, t->positions, t->token_types};
    for (size_t i = 0; !p->accumulate && i < LENGTH(untied); i++)
        if (untied[i])
            p->device->ops->clear(p->device, gradients_of(p, untied[i]),
                                  (size_t)untied[i]->count * sizeof(float));
    p->device->ops->embed_backward(p->device, &op);
}

/* A post-norm model drops its embeddings out after their norm. It is the same going back. */
static void drop_embeddings(const Parameters *p, const Transformer *t, const TransformerPass *pass,
                            void *values) {
    const GatherAdd op = {.rows = pass->packing.rows,
                          .width = t->config.width,
                          .dropout = dropout_at(t, pass, 0, SITE_EMBEDDINGS, pass->packing.keys),
                          .in = values,
                          .out = values};
    if (op.dropout.probability > 0) p->device->ops->gather_add(p->device, &op);
}

/* Whether the trainable matrices start with the embeddings and go on block by block. */
static bool lies_in_order(const Transformer *t) {
    return t->part == PART_MODEL && t->tokens && t->tokens->trainable;
}

/* Waits for the weights that lie before block l, and past the last block for all. */
static void await_weights(const Parameters *p, const Transformer *t, int64_t l) {
    if (!p->before_weights) return;
    const bool some = lies_in_order(t) && l < t->config.layers;
    p->before_weights(p->listener, some ? t->blocks[l].attention.qkv.weight->offset : INT64_MAX);
}

void *transformer_forward(const Parameters *p, const Transformer *t, TransformerPass *pass,
                          const void *in) {
    await_weights(p, t, 0);
    if (t->config.norm == PRE_NORM) {
        PendingSum x = {.branch = embed_forward(p, t, pass)};
        x.branch.dropout = dropout_at(t, pass, 0, SITE_EMBEDDINGS, pass->packing.keys);
        for (int64_t l = 0; l < t->config.layers; l++) {
            const BlockPass b = block_pass(p, t, pass, l);
            await_weights(p, t, l + 1);
            x = pre_norm_forward(&b, x);
        }
        add_norm_forward(p, &t->norm, &pass->norm, x.residual, x.branch);
        return pass->norm.out;
    }
    if (t->tokens) {
        add_norm_forward(p, &t->norm, &pass->norm, NULL, embed_forward(p, t, pass));
        drop_embeddings(p, t, pass, pass->norm.out);
        in = pass->norm.out;
    }
    for (int64_t l = 0; l < t->config.layers; l++) {
        const BlockPass b = block_pass(p, t, pass, l);
        await_weights(p, t, l + 1);
        in = post_norm_forward(&b, in);
    }
    return pass->blocks[t->config.layers - 1].mlp_norm.out;
}

void transformer_backward(const Parameters *p, const Transformer *t, TransformerPass *pass) {
    const Workspace *work = &pass->work;
    const bool pre_norm = t->config.norm == PRE_NORM;
    const NormBackward outer = {
        .d_out = work->d, .d_residual = work->d_residual, .d_branch = work->branch};
    const void *d_branch = pre_norm ? add_norm_backward(p, &t->norm, &pass->norm, outer) : NULL;
    for (int64_t l = t->config.layers - 1; l >= 0; l--) {
        const BlockPass b = block_pass(p, t, pass, l);
        /* The last block's activations are still there. */
        const bool recompute = pass->mode == PASS_RECOMPUTE && l < t->config.layers - 1;
        if (pre_norm) {
            if (recompute) pre_norm_recompute(b);
            d_branch = pre_norm_backward(&b, d_branch);
        } else {
            if (recompute) post_norm_forward(&b, b.a->attention.in);
            post_norm_backward(&b);
        }
        /* A head's neighbours in the layout may not have their gradients yet. */
        if (p->on_gradients && lies_in_order(t))
            p->on_gradients(p->listener, b.w->attention.qkv.weight->offset);
    }
    if (!t->tokens || !t->tokens->trainable) return;
    if (!pre_norm) {
        drop_embeddings(p, t, pass, work->d);
        d_branch = add_norm_backward(p, &t->norm, &pass->norm, outer);
    }
    embed_backward(p, t, pass, d_branch);
}
