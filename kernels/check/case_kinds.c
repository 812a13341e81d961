#include "kernels/check/case_kinds.h"

#include "kernels/clip_and_scale.h"
#include "kernels/muon.h"

#include <math.h>

static void *input(Trial *t, int64_t count, float spread) {
    return trial_random(t, NULL, ELEMENT_COMPUTE, count, 0, spread);
}

static void *output(Trial *t, const char *name, int64_t count) {
    return trial_output(t, name, ELEMENT_COMPUTE, count);
}

static float *parameter(Trial *t, int64_t count) {
    return trial_random(t, NULL, ELEMENT_FLOAT, count, 0, 1);
}

/* Starts non-zero, since operations must add to it. */
static float *gradient(Trial *t, const char *name, int64_t count) {
    return trial_random(t, name, ELEMENT_FLOAT, count, 0, 1);
}

/* Of a layer's parameter. Written rather than added to, it starts as NaN. */
static float *layer_gradient(Trial *t, const Case *c, const char *name, int64_t count) {
    return c->options & FRESH ? trial_output(t, name, ELEMENT_FLOAT, count)
                              : gradient(t, name, count);
}

void case_embed(Trial *t, const Case *c) {
    int64_t R = c->sizes[0], C = c->sizes[1], V = c->sizes[2], P = 19;
    t->exact = true;
    int32_t *tokens = trial_ids(t, R, V), *positions = trial_ids(t, R, P);
    float *token_table = parameter(t, V * C), *position_table = parameter(t, P * C);
    void *out = output(t, "out", R * C), *d_out = input(t, R * C, 1);
    float *d_tokens = gradient(t, "d_token_table", V * C);
    float *d_positions = gradient(t, "d_position_table", P * C);
    const bool typed = c->options & TYPED;
    float *type = typed ? parameter(t, C) : NULL, *d_type = typed ? gradient(t, "d_type", C) : NULL;
    TRIAL_CALL(t, embed_forward, EmbedForward, R, C, tokens, positions, token_table, position_table,
               out, type);
    TRIAL_CALL(t, embed_backward, EmbedBackward, R, C, tokens, positions, d_out, d_tokens,
               d_positions, d_type);
}

void case_linear(Trial *t, const Case *c) {
    int64_t R = c->sizes[0], I = c->sizes[1], O = c->sizes[2];
    bool full = !(c->options & BARE);
    WeightLayout layout = c->options & OUT_IN ? WEIGHT_OUT_IN : WEIGHT_IN_OUT;
    Activation activation = c->options & TANH    ? ACTIVATION_GELU_TANH
                            : c->options & EXACT ? ACTIVATION_GELU_EXACT
                                                 : ACTIVATION_NONE;
    float spread = c->options & STEEP ? 40 : 4;
    void *in = input(t, R * I, spread), *weight = input(t, I * O, 1 / sqrtf((float)I));
    void *bias = full ? input(t, O, 1) : NULL;
    void *before = full && activation != ACTIVATION_NONE ? output(t, "linear", R * O) : NULL;
    void *out = output(t, "out", R * O);
    TRIAL_CALL(t, linear_forward, LinearForward, R, I, O, layout, activation, in, weight, bias,
               before, out);

    void *in_linear = input(t, R * I, spread), *d_out = input(t, R * O, 1);
    void *d_in = c->options & ONTO ? trial_random(t, "d_in", ELEMENT_COMPUTE, R * I, 0, 1)
                                   : output(t, "d_in", R * I);
    float *d_weight = layer_gradient(t, c, "d_weight", I * O);
    float *d_bias = full ? layer_gradient(t, c, "d_bias", O) : NULL;
    float *d_in_bias = before ? layer_gradient(t, c, "d_in_bias", I) : NULL;
    TRIAL_CALL(t, linear_backward, LinearBackward, R, I, O, layout, activation, in_linear, in,
               weight, d_out, d_in, d_weight, d_bias, d_in_bias,
               .accumulate = !(c->options & FRESH), .add_to_d_in = c->options & ONTO);
}

void case_norm(Trial *t, const Case *c) {
    int64_t R = c->sizes[0], C = c->sizes[1];
    bool full = !(c->options & BARE);
    Dropout dropout = trial_dropout(t, c->options & DROP ? 0.3F : 0, R);
    /* The full case works in place, as the models do, around a mean far from zero. */
    void *sum =
        full ? trial_random(t, "sum", ELEMENT_COMPUTE, R * C, 3, 1) : output(t, "sum", R * C);
    void *branch = input(t, R * C, 2), *out = output(t, "out", R * C);
    float *gain = parameter(t, C), *bias = parameter(t, C);
    float *statistics = trial_output(t, "statistics", ELEMENT_FLOAT, 2 * R);
    TRIAL_CALL(t, norm_forward, NormForward, R, C, 1e-3F, dropout, full ? sum : NULL, branch, gain,
               bias, sum, out, statistics);

    void *d_out = input(t, R * C, 1),
         *d_branch = c->options & DROP ? output(t, "d_branch", R * C) : NULL;
    void *d_residual = full ? trial_random(t, "d_residual", ELEMENT_COMPUTE, R * C, 0, 1)
                            : output(t, "d_residual", R * C);
    float *d_gain = layer_gradient(t, c, "d_gain", C);
    float *d_bias = full ? layer_gradient(t, c, "d_bias", C) : NULL;
    float *d_branch_bias = full ? layer_gradient(t, c, "d_branch_bias", C) : NULL;
    TRIAL_CALL(t, norm_backward, NormBackward, R, C, dropout, sum, statistics, gain, d_out,
               full ? d_residual : NULL, d_residual, d_branch, d_gain, d_bias, d_branch_bias,
               .accumulate = !(c->options & FRESH));
}

void case_mix(Trial *t, const Case *c) {
    int64_t R = c->sizes[0], C = c->sizes[1], S = c->sizes[2];
    int32_t from[256];
    for (int64_t r = 0; S > 0 && r < R; r++) from[r] = (int32_t)((r + 1) * 7 % (S + 1) - 1);
    Dropout dropout = trial_dropout(t, c->options & DROP ? 0.3F : 0, R);
    void *out = trial_random(t, "out", ELEMENT_COMPUTE, R * C, 0, 1);
    void *in = S > 0 ? input(t, S * C, 1) : out;
    const int32_t *map = S > 0 ? trial_bytes(t, from, (size_t)R * sizeof *from) : NULL;
    TRIAL_CALL(t, mix, Mix, R, C, dropout, map, in, c->options & BARE ? NULL : out, out);
}

void case_squash(Trial *t, const Case *c) {
    int64_t N = c->sizes[0];
    void *values = trial_random(t, "values", ELEMENT_COMPUTE, N, 0, c->options & STEEP ? 100 : 2);
    void *saved = input(t, N, 1), *d_values = trial_random(t, "d_values", ELEMENT_COMPUTE, N, 0, 1);
    TRIAL_CALL(t, tanh_forward, TanhForward, N, values);
    TRIAL_CALL(t, tanh_backward, TanhBackward, N, saved, d_values);
}

static void *past(const Trial *t, void *tensor, int64_t count) {
    return tensor ? (char *)tensor + (size_t)count * t->device->element_size : NULL;
}

/* As one linear layer makes them. */
static void attention_together(Trial *t, AttentionBackward *op, float spread) {
    Attention *f = &op->forward;
    const int64_t Q = f->heads * f->head_size, KV = f->kv_heads * f->head_size;
    f->q_stride = f->kv_stride = Q + 2 * KV;
    void *qkv = input(t, f->rows * f->q_stride, spread),
         *d_qkv = output(t, "d_qkv", f->rows * f->q_stride);
    f->q = qkv;
    f->k = past(t, qkv, Q);
    f->v = past(t, qkv, Q + KV);
    op->d_q = d_qkv;
    op->d_k = past(t, d_qkv, Q);
    op->d_v = past(t, d_qkv, Q + KV);
    f->out = output(t, "out", f->rows * Q);
    f->log_sum_exp = trial_output(t, "log_sum_exp", ELEMENT_FLOAT, f->heads * f->rows);
}

/* The outputs start with values, which the gaps and the padding must keep. */
static void attention_apart(Trial *t, AttentionBackward *op, float spread) {
    Attention *f = &op->forward;
    const int64_t R = f->rows += 5, Q = f->heads * f->head_size;
    f->q_stride = Q + 8;
    f->kv_stride = f->kv_heads * f->head_size + 24;
    f->q = input(t, R * f->q_stride, spread);
    f->k = input(t, R * f->kv_stride, spread);
    f->v = input(t, R * f->kv_stride, spread);
    op->d_q = trial_random(t, "d_q", ELEMENT_COMPUTE, R * f->q_stride, 0, 0.1F);
    op->d_k = trial_random(t, "d_k", ELEMENT_COMPUTE, R * f->kv_stride, 0, 0.1F);
    op->d_v = trial_random(t, "d_v", ELEMENT_COMPUTE, R * f->kv_stride, 0, 0.1F);
    f->out = trial_random(t, "out", ELEMENT_COMPUTE, R * Q, 0, 0.1F);
    f->log_sum_exp = trial_random(t, "log_sum_exp", ELEMENT_FLOAT, f->heads * R, 0, 1);
}

void case_attention(Trial *t, const Case *c) {
    AttentionBackward op = {.forward = {.heads = c->sizes[0],
                                        .kv_heads = c->sizes[2],
                                        .head_size = c->sizes[1],
                                        .causal = c->options & CAUSAL}};
    Attention *f = &op.forward;
    /* A steep softmax magnifies the rounding of its inputs. So as in the 16-bit types, both sides
     * get inputs that the products hold exactly: TF32 has the digits of fp16. */
    if (c->options & STEEP && t->rounding == PRECISION_TF32) t->rounding = PRECISION_FP16;
    int32_t offsets[sizeof c->lengths / sizeof *c->lengths] = {0};
    for (const int32_t *length = c->lengths; *length; length++) {
        f->rows += *length;
        offsets[++f->sequences] = (int32_t)f->rows;
        if (*length > f->longest) f->longest = *length;
    }
    f->offsets = trial_bytes(t, offsets, (size_t)(f->sequences + 1) * sizeof *offsets);
    f->dropout = trial_dropout(t, c->options & DROP ? 0.25F : 0, f->rows);
    (c->options & APART ? attention_apart : attention_together)(t, &op,
                                                                c->options & STEEP ? 4 : 1.5F);
    op.d_out = input(t, f->rows * f->heads * f->head_size, 1);
    op.scratch = trial_output(t, NULL, ELEMENT_FLOAT, f->heads * f->rows);
    if (!trial_before_call(t)) return;
    t->device->ops->attention_forward(t->device, f);
    t->device->ops->attention_backward(t->device, &op);
    trial_after_call(t);
}

void case_decode(Trial *t, const Case *c) {
    const int64_t H = c->sizes[0], D = c->sizes[1], T = c->sizes[2];
    const int64_t KV = c->options & APART ? H / 2 : H, stride = KV * D + 3;
    void *q = input(t, H * D, 2), *k = input(t, T * stride, 2), *v = input(t, T * stride, 2);
    void *out = output(t, "out", H * D);
    TRIAL_CALL(t, attention_decode, AttentionDecode, T, H, KV, D, q, k, v, stride, out);
}

static void read_back(Trial *t, void *host, const void *from, size_t bytes) {
    if (t->fault) return;
    t->device->ops->download(t->device, QUEUE_COMPUTE, host, from, bytes);
    t->fault = t->device->ops->finish(t->device);
}

static StepState read_state(Trial *t, const StepState *state) {
    StepState host = {0};
    read_back(t, &host, state, sizeof host);
    return host;
}

void case_loss(Trial *t, const Case *c) {
    int64_t R = c->sizes[0], V = c->sizes[1], stride = c->sizes[2];
    t->exact = true;
    StepState *state = trial_bytes(t, &(StepState){.loss_sum = 1, .loss_scale = 8}, sizeof *state);
    int32_t *targets = trial_ids(t, R, V);
    void *logits =
        trial_random(t, "logits", ELEMENT_COMPUTE, R * stride, 0, c->options & STEEP ? 200 : 5);
    float *losses = trial_output(t, "losses", ELEMENT_FLOAT, R);
    TRIAL_CALL(t, cross_entropy, CrossEntropy, R, V, stride, targets, 0.25F,
               c->options & BARE ? NULL : state, logits, losses);
    TRIAL_CALL(t, sum, Sum, R, 0.5, losses, &state->loss_sum);
    trial_report(t, "loss_sum", &(float){(float)read_state(t, state).loss_sum}, 1);
}

void case_sentences(Trial *t, const Case *c) {
    int64_t N = c->sizes[0], C = c->sizes[1];
    t->exact = true;
    StepState *state = trial_bytes(t, &(StepState){.loss_scale = 8}, sizeof *state);
    char *embeddings = input(t, 2 * N * C, 2);
    if (c->options & TWINS) {
        const int32_t *first = trial_bytes(t, (int32_t[]){0, 0}, sizeof(int32_t[2]));
        TRIAL_CALL(t, mix, Mix, 2, C, .from = first, .in = embeddings,
                   .out = embeddings + 2 * (size_t)C * t->device->element_size);
    }
    void *d_embeddings = c->options & BARE ? NULL : output(t, "d_embeddings", 2 * N * C);
    float *alignment = trial_output(t, "alignment", ELEMENT_FLOAT, N);
    float *spread = trial_output(t, "spread", ELEMENT_FLOAT, 2 * N);
    float *units = trial_output(t, NULL, ELEMENT_FLOAT, 2 * N * C);
    float *factors = trial_output(t, NULL, ELEMENT_FLOAT, 4 * N);
    int32_t *nearest = trial_ids(t, 2 * N, 1);
    TRIAL_CALL(t, sentence_loss, SentenceLoss, N, C, 0.5F, 0.75F, d_embeddings ? state : NULL,
               embeddings, d_embeddings, alignment, spread, units, factors, nearest);
}

void case_update(Trial *t, const Case *c) {
    int64_t N = c->sizes[0];
    t->exact = true;
    StepState start = {.loss_sum = c->options & BAD_LOSS ? NAN : 2.5,
                       .loss_scale = 4,
                       .updates = c->sizes[1],
                       .quiet_steps = GROWTH_INTERVAL - 1,
                       .term_sums = {1, 2, 3, 4},
                       .lr.adamw = 0.05};
    StepState *state = trial_bytes(t, &start, sizeof start);
    float *gradients = gradient(t, "gradients", N), *weights = gradient(t, "weights", N);
    float *first = trial_random(t, "first_moments", ELEMENT_FLOAT, N, 0, 0.1F);
    float *second = trial_random(t, "second_moments", ELEMENT_FLOAT, N, 0.011F, 0.01F);
    void *narrow = trial_random(t, "narrow", ELEMENT_COMPUTE, N, 0, 1),
         *whole = output(t, "narrowed", N);
    static const float infinite = INFINITY;
    if (c->options & BAD_GRADIENT && !t->fault)
        t->device->ops->upload(t->device, QUEUE_COMPUTE, gradients + N - 1, &infinite,
                               sizeof infinite);
    TRIAL_CALL(t, step_decide, StepDecide, N, (float)c->sizes[2], gradients, state,
               c->options & SCALED);
    TRIAL_CALL(t, adamw, AdamW, N, 0.9, 0.99, 1e-3, 0.1, state, gradients, weights, first, second,
               narrow);
    TRIAL_CALL(t, narrow, Narrow, N, weights, whole);

    StepState end = read_state(t, state);
    trial_report(t, "gradient_factor", &end.gradient_factor, 1);
    trial_report(t, "terms", end.terms, LOSS_TERMS);
    trial_report(t, "the loss scale's state",
                 (float[]){end.loss_scale, (float)end.overflowed, (float)end.quiet_steps}, 3);
    trial_report(t, "updates", &(float){(float)end.updates}, 1);
    trial_report(t, "skipped and loss_sum", (float[]){(float)end.skipped, (float)end.loss_sum}, 2);
    if (!(c->options & BAD_GRADIENT)) trial_report(t, "gradient_norm", &end.gradient_norm, 1);
    if (!(c->options & BAD_LOSS)) trial_report(t, "loss", &end.loss, 1);
}

void case_muon(Trial *t, const Case *c) {
    const int64_t R = c->sizes[0], C = c->sizes[1], N = R * C;
    const StepState start = {
        .gradient_factor = 0.5F, .skipped = !!(c->options & BAD_LOSS), .lr.muon = 0.1};
    StepState *state = trial_bytes(t, &start, sizeof start);
    float *gradients = gradient(t, "gradients", N), *weights = gradient(t, "weights", N);
    float *momenta = trial_random(t, "momenta", ELEMENT_FLOAT, N, 0, 0.1F);
    void *narrow = c->options & BARE ? NULL : trial_random(t, "narrow", ELEMENT_COMPUTE, N, 0, 1);
    void *scratch = output(t, NULL, muon_scratch(R, C));
    /* This step moves a weight by about a sixth of its size. */
    const double lr_factor = sqrt((double)(R > C ? R : C));
    TRIAL_CALL(t, muon, Muon, R, C, 0.9F, lr_factor, 2, state, gradients, weights, momenta, narrow,
               scratch);
}

void case_histogram(Trial *t, const Case *c) {
    t->exact = true;
    float *values = parameter(t, c->sizes[0]);
    static const float infinite = INFINITY;
    if (c->options & BAD_GRADIENT && !t->fault)
        t->device->ops->upload(t->device, QUEUE_COMPUTE, values + 1, &infinite, sizeof infinite);
    Distribution host = {0}, *result = trial_bytes(t, &host, sizeof host);
    TRIAL_CALL(t, histogram, Histogram, c->sizes[0], values, result);
    read_back(t, &host, result, sizeof host);

    float counts[HISTOGRAM_BINS];
    for (int i = 0; i < HISTOGRAM_BINS; i++) counts[i] = (float)host.counts[i];
    trial_report(t, "counts", counts, HISTOGRAM_BINS);
    trial_report(t, "range", (float[]){host.least, host.greatest}, 2);
    trial_report(t, "squares", &(float){(float)host.squares}, 1);
}
