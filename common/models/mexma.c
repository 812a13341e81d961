/* MEXMA's forward and backward passes. All four encodings of a pair are one packed batch. */
#include "common/models/mexma.h"

const char *const mexma_term_names[LOSS_TERMS] = {"src_mlm_loss", "trg_mlm_loss", "cls_loss",
                                                  "koleo_loss"};

/* What one value of each term counts for in that term, and in the whole loss. */
typedef struct {
    double term[LOSS_TERMS], whole[LOSS_TERMS];
} Shares;

static Shares shares_of(const LossWeights *weights, const PairCounts *all) {
    const int64_t counts[LOSS_TERMS] = {all->targets[0], all->targets[1], all->pairs,
                                        SIDES * all->pairs};
    Shares shares;
    for (int t = 0; t < LOSS_TERMS; t++) {
        shares.term[t] = counts[t] > 0 ? 1 / (double)counts[t] : 0;
        shares.whole[t] = shares.term[t] * term_weight(weights, t);
    }
    return shares;
}

/* Takes the sentence embeddings out of the encoder's rows. */
static void pool(const Mexma *m, const MexmaPass *pass, const void *encoded) {
    const Parameters *p = &m->parameters;
    const int64_t n = SIDES * pass->counts.pairs, C = m->head.shape.width;
    const bool pooler = m->shape.head.pooler;
    mix(p, (Mix){n, C, .from = pass->first_rows, .in = encoded,
                 .out = pooler ? pass->firsts : pass->embeddings});
    if (!pooler) return;
    linear_forward(p, &m->pooler, (LinearForward){n, .in = pass->firsts, .out = pass->embeddings});
    p->device->ops->tanh_forward(p->device, &(TanhForward){n * C, pass->embeddings});
}

/* Joins the embeddings' gradient to that of the head's input, in `work.d`. */
static void pool_backward(const Mexma *m, const MexmaPass *pass) {
    const Parameters *p = &m->parameters;
    const int64_t n = SIDES * pass->counts.pairs, T = pass->head.packing.rows,
                  C = m->head.shape.width;
    void *d = pass->work.d, *d_embeddings = pass->d_embeddings;
    if (!m->shape.head.pooler) {
        mix(p, (Mix){T, C, .from = pass->embedding_at, .in = d_embeddings, .base = d, .out = d});
        return;
    }
    mix(p,
        (Mix){n, C, .from = pass->first_rows, .in = d, .base = d_embeddings, .out = d_embeddings});
    p->device->ops->tanh_backward(p->device,
                                  &(TanhBackward){n * C, pass->embeddings, d_embeddings});
    linear_backward(p, &m->pooler,
                    (LinearBackward){n, .in = pass->firsts, .d_out = d_embeddings,
                                     .d_in = pass->d_firsts,
                                     .d_bias = gradients_of(p, m->pooler.bias)});
    mix(p, (Mix){T, C, .from = pass->other_rows, .in = d, .out = pass->work.branch});
    mix(p, (Mix){T, C, .from = pass->embedding_at, .in = pass->d_firsts, .base = pass->work.branch,
                 .out = d});
}

/* Without a pooler, the encoder has left each embedding where the head wants it. */
static const void *head_input(const Mexma *m, const MexmaPass *pass, const void *encoded) {
    const int64_t T = pass->head.packing.rows, C = m->head.shape.width;
    if (!m->shape.head.pooler) return encoded;
    mix(&m->parameters, (Mix){T, C, .from = pass->other_rows, .in = encoded, .out = pass->head_in});
    mix(&m->parameters, (Mix){T, C, .from = pass->embedding_at, .in = pass->embeddings,
                              .base = pass->head_in, .out = pass->head_in});
    return pass->head_in;
}

/* From the head's input to each target's loss, and with a state, back again into `work.d`. */
static void unmask(const Mexma *m, MexmaPass *pass, const void *in, const Shares *shares,
                   const StepState *state) {
    const Parameters *p = &m->parameters;
    const int64_t targets = pass->head.packing.kept, dense = m->shape.head.dense;
    void *hidden[1 + MAX_DENSE] = {stack_forward(p, &m->head, &pass->head, &pass->work, in)};
    for (int64_t i = 0; i < dense; i++) {
        hidden[i + 1] = pass->dense[i];
        linear_forward(p, &m->dense[i],
                       (LinearForward){targets, .activation = ACTIVATION_GELU_EXACT,
                                       .in = hidden[i], .linear = pass->dense_linear[i],
                                       .out = hidden[i + 1]});
    }
    /* The gradient alternates between two buffers, so as to end in the first. */
    void *d[2] = {pass->work.d, pass->work.d_residual};
    vocabulary_loss(
        p, &m->vocabulary,
        &(VocabularyLoss){
            .rows = targets,
            .used = pass->counts.targets[0] + pass->counts.targets[1],
            .classes = m->shape.encoder.vocab,
            .chunk = pass->chunk,
            .targets = pass->targets,
            .split = pass->counts.targets[0],
            .weights = {(float)shares->whole[TERM_SRC_MLM], (float)shares->whole[TERM_TRG_MLM]},
            .state = state,
            .in = hidden[dense],
            .d_in = d[dense % 2],
            .in_linear = dense > 0 ? pass->dense_linear[dense - 1] : NULL,
            .d_in_bias = dense > 0 ? gradients_of(p, m->dense[dense - 1].bias) : NULL,
            .logits = pass->logits,
            .losses = pass->losses,
        });
    if (!state) return;
    for (int64_t i = dense - 1; i >= 0; i--)
        linear_backward(
            p, &m->dense[i],
            (LinearBackward){targets,
                             .in_activation = i > 0 ? ACTIVATION_GELU_EXACT : ACTIVATION_NONE,
                             .in_linear = i > 0 ? pass->dense_linear[i - 1] : NULL, .in = hidden[i],
                             .d_out = d[(i + 1) % 2], .d_in = d[i % 2],
                             .d_in_bias = i > 0 ? gradients_of(p, m->dense[i - 1].bias) : NULL});
    stack_backward(p, &m->head, &pass->head, &pass->work);
}

/* With no targets the head does not run, and every gradient that it would have written is zero. */
static void skip_unmask_backward(const Mexma *m, const MexmaPass *pass) {
    Device *device = m->parameters.device;
    const int64_t count = pass->head.packing.rows * m->head.shape.width;
    device->ops->clear(device, pass->work.d, (size_t)count * device->element_size);
    if (!m->parameters.accumulate)
        device->ops->clear(device, m->parameters.gradients,
                           (size_t)m->layout.length * sizeof(float));
}

static void add_terms(Device *device, const MexmaPass *pass, const Shares *shares,
                      StepState *state) {
    const PairCounts *n = &pass->counts;
    const Sum terms[LOSS_TERMS] = {
        [TERM_SRC_MLM] = {n->targets[0], .values = pass->losses},
        [TERM_TRG_MLM] = {n->targets[1], .values = pass->losses + n->targets[0]},
        [TERM_CLS] = {n->pairs, .values = pass->sentences.alignment},
        [TERM_KOLEO] = {SIDES * n->pairs, .values = pass->sentences.spread},
    };
    for (int t = 0; t < LOSS_TERMS; t++) {
        const int64_t count = terms[t].count;
        device->ops->sum(device,
                         &(Sum){count, shares->term[t], terms[t].values, &state->term_sums[t]});
        device->ops->sum(device,
                         &(Sum){count, shares->whole[t], terms[t].values, &state->loss_sum});
    }
}

void mexma_run(const Mexma *m, MexmaPass *pass, const LossWeights *weights, const PairCounts *whole,
               StepState *state) {
    const Parameters *p = &m->parameters;
    const Shares shares = shares_of(weights, whole);
    const StepState *backward = pass->training ? state : NULL;
    const bool has_targets = pass->head.packing.kept > 0;

    const void *encoded = encoder_forward(p, &m->encoder, &pass->encoder, &pass->work);
    pool(m, pass, encoded);
    pass->sentences.alignment_weight = (float)shares.whole[TERM_CLS];
    pass->sentences.spread_weight = (float)shares.whole[TERM_KOLEO];
    pass->sentences.state = backward;
    p->device->ops->sentence_loss(p->device, &pass->sentences);
    if (has_targets) unmask(m, pass, head_input(m, pass, encoded), &shares, backward);
    add_terms(p->device, pass, &shares, state);
    if (!backward) return;

    if (!has_targets) skip_unmask_backward(m, pass);
    pool_backward(m, pass);
    encoder_backward(p, &m->encoder, &pass->encoder, &pass->work);
}
