#include "kernels/check/case_kinds.h"

#include "kernels/check/case_tensors.h"
#include "kernels/clip_and_scale.h"
#include "kernels/muon.h"

#include <math.h>

static float *parameter(CaseRun *t, int64_t count) {
    return case_random(t, NULL, ELEMENT_FLOAT, count, 0, 1);
}

/* Starts non-zero, since operations must add to it. */
static float *gradient(CaseRun *t, const char *name, int64_t count) {
    return case_random(t, name, ELEMENT_FLOAT, count, 0, 1);
}

/* Of a layer's parameter. Written rather than added to, it starts as NaN. */
static float *layer_gradient(CaseRun *t, const Case *c, const char *name, int64_t count) {
    if (c->options & FROZEN) return NULL;
    return c->options & OVERWRITE ? case_output(t, name, ELEMENT_FLOAT, count)
                                  : gradient(t, name, count);
}

void case_embed(CaseRun *t, const Case *c) {
    int64_t R = c->sizes[0], C = c->sizes[1], V = c->sizes[2], P = 19;
    t->fp32_tolerance = true;
    const bool typed = c->options & TOKEN_TYPE, positioned = !(c->options & MINIMAL);
    const Element element = c->options & ROUNDED ? ELEMENT_COMPUTE : ELEMENT_FLOAT;
    int32_t *tokens = case_ids(t, R, V), *positions = case_ids(t, R, P);
    void *token_table = case_random(t, NULL, element, V * C, 0, 1);
    void *position_table = positioned ? case_random(t, NULL, element, P * C, 0, 1) : NULL;
    void *out = output(t, "out", R * C), *d_out = input(t, R * C, 1);
    float *d_tokens = gradient(t, "d_token_table", V * C);
    float *d_positions = positioned ? gradient(t, "d_position_table", P * C) : NULL;
    void *type = typed ? case_random(t, NULL, element, C, 0, 1) : NULL;
    float *d_type = typed ? gradient(t, "d_type", C) : NULL;
    CASE_CALL(t, embed_forward, EmbedForward, .rows = R, .width = C, .tokens = tokens,
              .positions = positions, .token_table = token_table, .position_table = position_table,
              .type = type, .rounded = c->options & ROUNDED, .out = out);
    CASE_CALL(t, embed_backward, EmbedBackward, .rows = R, .width = C, .tokens = tokens,
              .positions = positions, .d_out = d_out, .d_token_table = d_tokens,
              .d_position_table = d_positions, .d_type = d_type,
              .padding_id = c->options & IGNORED ? V - 1 : NO_TOKEN);
}

void case_linear(CaseRun *t, const Case *c) {
    int64_t R = c->sizes[0], I = c->sizes[1], O = c->sizes[2];
    bool full = !(c->options & MINIMAL);
    WeightLayout layout = c->options & OUT_IN ? WEIGHT_OUT_IN : WEIGHT_IN_OUT;
    Activation activation = c->options & GELU_TANH    ? ACTIVATION_GELU_TANH
                            : c->options & GELU_EXACT ? ACTIVATION_GELU_EXACT
                                                      : ACTIVATION_NONE;
    float radius = c->options & SATURATED ? 40 : 4;
    void *in = input(t, R * I, radius), *weight = input(t, I * O, 1 / sqrtf((float)I));
    void *bias = full ? input(t, O, 1) : NULL;
    void *before = full && activation != ACTIVATION_NONE ? output(t, "linear", R * O) : NULL;
    void *out = output(t, "out", R * O);
    CASE_CALL(t, linear_forward, LinearForward, .rows = R, .in_width = I, .out_width = O,
              .layout = layout, .activation = activation, .in = in, .weight = weight, .bias = bias,
              .linear = before, .out = out);

    void *in_linear = input(t, R * I, radius), *d_out = input(t, R * O, 1);
    void *d_in = c->options & ADD_TO_D_IN ? case_random(t, "d_in", ELEMENT_COMPUTE, R * I, 0, 1)
                                          : output(t, "d_in", R * I);
    float *d_weight = layer_gradient(t, c, "d_weight", I * O);
    float *d_bias = full ? layer_gradient(t, c, "d_bias", O) : NULL;
    float *d_in_bias = before ? layer_gradient(t, c, "d_in_bias", I) : NULL;
    CASE_CALL(t, linear_backward, LinearBackward, .rows = R, .in_width = I, .out_width = O,
              .layout = layout, .in_activation = activation, .in_linear = in_linear, .in = in,
              .weight = weight, .d_out = d_out, .d_in = d_in, .d_weight = d_weight,
              .d_bias = d_bias, .d_in_bias = d_in_bias, .accumulate = !(c->options & OVERWRITE),
              .add_to_d_in = c->options & ADD_TO_D_IN);
}

static void *from_column(const CaseRun *t, void *matrix, int64_t column) {
    return matrix ? (char *)matrix + (size_t)column * t->device->element_size : NULL;
}

/* Strided, it is the second of a fused layer's three, and so no better aligned than its rank. */
void case_low_rank(CaseRun *t, const Case *c) {
    const int64_t R = c->sizes[0], K = c->sizes[1], O = c->sizes[2];
    const bool strided = c->options & STRIDED;
    const int64_t in_gap = strided ? 2 * K : 0, out_gap = strided ? 24 : 0;
    const int64_t in_at = in_gap / 2, out_at = out_gap / 3;
    const int64_t ins = R * (K + in_gap), outs = R * (O + out_gap);
    void *in = case_random(t, "in", ELEMENT_COMPUTE, ins, 0, 1), *weight = input(t, O * K, 0.5F);
    void *sum = case_random(t, "sum", ELEMENT_COMPUTE, outs, 0, 1);
    void *out = strided ? from_column(t, sum, out_at) : output(t, "out", outs);
    CASE_CALL(t, linear_forward, LinearForward, .rows = R, .in_width = K, .out_width = O,
              .in_gap = in_gap, .out_gap = out_gap, .layout = WEIGHT_OUT_IN,
              .activation = strided ? ACTIVATION_NONE : ACTIVATION_GELU_TANH,
              .in = from_column(t, in, in_at), .weight = weight, .linear = strided ? NULL : sum,
              .out = out, .add = true);

    void *d_out = input(t, outs, 1);
    void *d_in = strided ? case_random(t, "d_in", ELEMENT_COMPUTE, ins, 0, 1) : NULL;
    float *d_weight = layer_gradient(t, c, "d_weight", O * K);
    CASE_CALL(t, linear_backward, LinearBackward, .rows = R, .in_width = K, .out_width = O,
              .in_gap = in_gap, .out_gap = out_gap, .layout = WEIGHT_OUT_IN,
              .in = from_column(t, in, in_at), .weight = weight,
              .d_out = from_column(t, d_out, out_at), .d_in = from_column(t, d_in, in_at),
              .d_weight = d_weight, .accumulate = !(c->options & OVERWRITE));
    CASE_CALL(t, scale, Scale, .count = ins, .factor = 1.7F, .values = in);
}

void case_swiglu(CaseRun *t, const Case *c) {
    const int64_t R = c->sizes[0], F = c->sizes[1];
    void *gate_up = input(t, 2 * R * F, c->options & SATURATED ? 100 : 4);
    void *out = output(t, "out", R * F), *d_out = input(t, R * F, 1);
    void *d_gate_up = output(t, "d_gate_up", 2 * R * F);
    CASE_CALL(t, swiglu_forward, SwigluForward, .rows = R, .width = F, .gate_up = gate_up,
              .out = out);
    CASE_CALL(t, swiglu_backward, SwigluBackward, .rows = R, .width = F, .gate_up = gate_up,
              .d_out = d_out, .d_gate_up = d_gate_up);
}

void case_rope(CaseRun *t, const Case *c) {
    const int64_t R = c->sizes[0], H = c->sizes[1], D = c->sizes[2], KV = (H + 2) / 3, P = 19;
    RopeBackward op = {.forward = {.rows = R,
                                   .heads = H,
                                   .kv_heads = KV,
                                   .head_size = D,
                                   .stride = (H + 2 * KV) * D,
                                   .epsilon = 1e-3F},
                       .accumulate = !(c->options & OVERWRITE)};
    Rope *f = &op.forward;
    f->positions = case_ids(t, R, P);
    f->rotations = parameter(t, P * D);
    f->qk = case_random(t, "qkv", ELEMENT_COMPUTE, R * f->stride, 0, 2);
    op.d_qk = case_random(t, "d_qkv", ELEMENT_COMPUTE, R * f->stride, 0, 1);
    for (int i = 0; c->options & RMS && i < 2; i++) {
        f->gains[i] = parameter(t, D);
        op.d_gains[i] = layer_gradient(t, c, i == 0 ? "d_q_gain" : "d_k_gain", D);
    }
    if (c->options & RMS) f->unnormalised = output(t, "unnormalised", R * (H + KV) * D);
    if (!case_before_call(t)) return;
    t->device->ops->rope_forward(t->device, f);
    t->device->ops->rope_backward(t->device, &op);
    case_after_call(t);
}

void case_norm(CaseRun *t, const Case *c) {
    const NormKind kind = c->options & RMS ? RMS_NORM : LAYER_NORM;
    int64_t R = c->sizes[0], C = c->sizes[1];
    bool full = !(c->options & MINIMAL);
    Dropout dropout = case_dropout(t, c->options & DROPOUT ? 0.3F : 0, R);
    /* The full case works in place, as the models do, around a mean far from zero. */
    void *sum =
        full ? case_random(t, "sum", ELEMENT_COMPUTE, R * C, 3, 1) : output(t, "sum", R * C);
    void *branch = input(t, R * C, 2), *out = output(t, "out", R * C);
    float *gain = parameter(t, C), *bias = kind == LAYER_NORM ? parameter(t, C) : NULL;
    float *statistics = case_output(t, "statistics", ELEMENT_FLOAT, 2 * R);
    CASE_CALL(t, norm_forward, NormForward, .rows = R, .width = C, .kind = kind, .epsilon = 1e-3F,
              .dropout = dropout, .residual = full ? sum : NULL, .branch = branch, .gain = gain,
              .bias = bias, .sum = sum, .out = out, .statistics = statistics);

    void *d_out = input(t, R * C, 1),
         *d_branch = c->options & DROPOUT ? output(t, "d_branch", R * C) : NULL;
    void *d_residual = full ? case_random(t, "d_residual", ELEMENT_COMPUTE, R * C, 0, 1)
                            : output(t, "d_residual", R * C);
    float *d_gain = layer_gradient(t, c, "d_gain", C);
    float *d_bias = full && bias ? layer_gradient(t, c, "d_bias", C) : NULL;
    float *d_branch_bias = full ? layer_gradient(t, c, "d_branch_bias", C) : NULL;
    CASE_CALL(t, norm_backward, NormBackward, .rows = R, .width = C, .kind = kind,
              .dropout = dropout, .sum = sum, .statistics = statistics, .gain = gain,
              .d_out = d_out, .d_sum = full ? d_residual : NULL, .d_residual = d_residual,
              .d_branch = d_branch, .d_gain = d_gain, .d_bias = d_bias,
              .d_branch_bias = d_branch_bias, .accumulate = !(c->options & OVERWRITE));
}

void case_gather_add(CaseRun *t, const Case *c) {
    int64_t R = c->sizes[0], C = c->sizes[1], S = c->sizes[2];
    int32_t from[256];
    for (int64_t r = 0; S > 0 && r < R; r++) from[r] = (int32_t)((r + 1) * 7 % (S + 1) - 1);
    Dropout dropout = case_dropout(t, c->options & DROPOUT ? 0.3F : 0, R);
    void *out = case_random(t, "out", ELEMENT_COMPUTE, R * C, 0, 1);
    const int64_t gap = c->options & STRIDED ? C / 2 : 0;
    void *in = S > 0 ? input(t, S * (C + gap), 1) : out;
    const int32_t *map = S > 0 ? case_bytes(t, from, (size_t)R * sizeof *from) : NULL;
    CASE_CALL(t, gather_add, GatherAdd, .rows = R, .width = C, .in_gap = gap, .dropout = dropout,
              .from = map, .in = in, .base = c->options & MINIMAL ? NULL : out, .out = out);
}

/* As one linear layer makes them. */
static void packed_qkv(CaseRun *t, AttentionBackward *op, float radius) {
    Attention *f = &op->forward;
    const int64_t Q = f->heads * f->head_size, KV = f->kv_heads * f->head_size;
    f->q_stride = f->kv_stride = Q + 2 * KV;
    void *qkv = input(t, f->rows * f->q_stride, radius),
         *d_qkv = output(t, "d_qkv", f->rows * f->q_stride);
    f->q = qkv;
    f->k = past(t, qkv, Q);
    f->v = past(t, qkv, Q + KV);
    op->d_q = d_qkv;
    op->d_k = past(t, d_qkv, Q);
    op->d_v = past(t, d_qkv, Q + KV);
    f->out = output(t, "out", f->rows * Q);
    f->log_sum_exp = case_output(t, "log_sum_exp", ELEMENT_FLOAT, f->heads * f->rows);
}

/* The outputs start with values, which the gaps and the padding must keep. */
static void strided_qkv(CaseRun *t, AttentionBackward *op, float radius) {
    Attention *f = &op->forward;
    const int64_t R = f->rows += 5, Q = f->heads * f->head_size;
    f->q_stride = Q + 8;
    f->kv_stride = f->kv_heads * f->head_size + 24;
    f->q = input(t, R * f->q_stride, radius);
    f->k = input(t, R * f->kv_stride, radius);
    f->v = input(t, R * f->kv_stride, radius);
    op->d_q = case_random(t, "d_q", ELEMENT_COMPUTE, R * f->q_stride, 0, 0.1F);
    op->d_k = case_random(t, "d_k", ELEMENT_COMPUTE, R * f->kv_stride, 0, 0.1F);
    op->d_v = case_random(t, "d_v", ELEMENT_COMPUTE, R * f->kv_stride, 0, 0.1F);
    f->out = case_random(t, "out", ELEMENT_COMPUTE, R * Q, 0, 0.1F);
    f->log_sum_exp = case_random(t, "log_sum_exp", ELEMENT_FLOAT, f->heads * R, 0, 1);
}

void case_attention(CaseRun *t, const Case *c) {
    AttentionBackward op = {.forward = {.heads = c->sizes[0],
                                        .kv_heads = c->sizes[2],
                                        .head_size = c->sizes[1],
                                        .causal = c->options & CAUSAL}};
    Attention *f = &op.forward;
    /* A saturated softmax magnifies the rounding of its inputs. So as in the 16-bit types, both
     * sides get inputs that the matmuls hold exactly: TF32 has the digits of fp16. */
    if (c->options & SATURATED && t->rounding == PRECISION_TF32) t->rounding = PRECISION_FP16;
    int32_t offsets[sizeof c->lengths / sizeof *c->lengths] = {0};
    for (const int32_t *length = c->lengths; *length; length++) {
        f->rows += *length;
        offsets[++f->sequences] = (int32_t)f->rows;
        if (*length > f->longest) f->longest = *length;
    }
    f->offsets = case_bytes(t, offsets, (size_t)(f->sequences + 1) * sizeof *offsets);
    f->dropout = case_dropout(t, c->options & DROPOUT ? 0.25F : 0, f->rows);
    (c->options & STRIDED ? strided_qkv : packed_qkv)(t, &op, c->options & SATURATED ? 4 : 1.5F);
    op.d_out = input(t, f->rows * f->heads * f->head_size, 1);
    op.scratch = case_output(t, NULL, ELEMENT_FLOAT, f->heads * f->rows);
    if (!case_before_call(t)) return;
    t->device->ops->attention_forward(t->device, f);
    t->device->ops->attention_backward(t->device, &op);
    case_after_call(t);
}

void case_decode(CaseRun *t, const Case *c) {
    const int64_t H = c->sizes[0], D = c->sizes[1], T = c->sizes[2];
    const int64_t KV = c->options & STRIDED ? H / 2 : H, stride = KV * D + 3;
    void *q = input(t, H * D, 2), *k = input(t, T * stride, 2), *v = input(t, T * stride, 2);
    void *out = output(t, "out", H * D);
    CASE_CALL(t, attention_decode, AttentionDecode, .length = T, .heads = H, .kv_heads = KV,
              .head_size = D, .q = q, .k = k, .v = v, .kv_stride = stride, .out = out);
}

/* Overwrites 32-bit elements from `index` on. `from` must outlive the copy. */
static void plant(CaseRun *t, void *tensor, int64_t index, const void *from, size_t bytes) {
    if (!t->fault)
        t->device->ops->upload(t->device, QUEUE_COMPUTE, (float *)tensor + index, from, bytes);
}

static const float infinite = INFINITY;

void case_loss(CaseRun *t, const Case *c) {
    int64_t R = c->sizes[0], V = c->sizes[1], stride = c->sizes[2];
    t->fp32_tolerance = true;
    StepState host = {.loss_sum = 1, .loss_scale = 8}, *state = case_bytes(t, &host, sizeof host);
    int32_t *targets = case_ids(t, R, V);
    static const int32_t ignored[] = {-1, -100};
    if (c->options & IGNORED) plant(t, targets, 0, ignored, sizeof ignored);
    void *logits =
        case_random(t, "logits", ELEMENT_COMPUTE, R * stride, 0, c->options & SATURATED ? 200 : 5);
    float *losses = case_output(t, "losses", ELEMENT_FLOAT, R);
    CASE_CALL(t, cross_entropy, CrossEntropy, .rows = R, .classes = V, .stride = stride,
              .targets = targets, .weight = 0.25F, .state = c->options & MINIMAL ? NULL : state,
              .logits = logits, .losses = losses);
    CASE_CALL(t, sum, Sum, .count = R, .weight = 0.5, .values = losses, .total = &state->loss_sum);
    case_read(t, &host, state, sizeof host);
    case_report(t, "loss_sum", &(float){(float)host.loss_sum}, 1);
}

void case_update(CaseRun *t, const Case *c) {
    int64_t N = c->sizes[0];
    t->fp32_tolerance = true;
    StepState start = {.loss_sum = c->options & NAN_LOSS ? NAN : 2.5,
                       .loss_scale = 4,
                       .updates = c->sizes[1],
                       .growth_tracker = GROWTH_INTERVAL - 1,
                       .term_sums = {1, 2, 3, 4},
                       .lr = {.adamw = 0.05, .embedding = 0.2}};
    StepState *state = case_bytes(t, &start, sizeof start);
    float *gradients = gradient(t, "gradients", N), *weights = gradient(t, "weights", N);
    float *first = case_random(t, "first_moments", ELEMENT_FLOAT, N, 0, 0.1F);
    float *second = case_random(t, "second_moments", ELEMENT_FLOAT, N, 0.011F, 0.01F);
    void *compute_weights = case_random(t, "compute_weights", ELEMENT_COMPUTE, N, 0, 1),
         *cast = output(t, "cast", N);
    if (c->options & INFINITE_GRADIENT) plant(t, gradients, N - 1, &infinite, sizeof infinite);
    CASE_CALL(t, clip_and_scale, ClipAndScale, .count = N, .clip = (float)c->sizes[2],
              .gradients = gradients, .state = state, .dynamic_scale = c->options & LOSS_SCALING);
    CASE_CALL(t, adamw, AdamW, .count = N, .beta1 = 0.9, .beta2 = 0.99, .epsilon = 1e-3,
              .weight_decay = 0.1, .missed = c->options & FROZEN ? 5 : 0, .state = state,
              .gradients = gradients, .weights = weights, .first_moments = first,
              .second_moments = second, .compute_weights = compute_weights,
              .embedding = c->options & OWN_RATE);
    CASE_CALL(t, cast, Cast, .count = N, .from = weights, .to = cast);

    StepState end = {0};
    case_read(t, &end, state, sizeof end);
    case_report(t, "gradient_factor", &end.gradient_factor, 1);
    case_report(t, "terms", end.terms, LOSS_TERMS);
    case_report(t, "the loss scale's state",
                (float[]){end.loss_scale, (float)end.overflowed, (float)end.growth_tracker}, 3);
    case_report(t, "updates", &(float){(float)end.updates}, 1);
    case_report(t, "skipped and loss_sum", (float[]){(float)end.skipped, (float)end.loss_sum}, 2);
    if (!(c->options & INFINITE_GRADIENT)) case_report(t, "gradient_norm", &end.gradient_norm, 1);
    if (!(c->options & NAN_LOSS)) case_report(t, "loss", &end.loss, 1);
}

void case_squares(CaseRun *t, const Case *c) {
    const int64_t N = c->sizes[0], skipped = c->sizes[1];
    t->fp32_tolerance = true;
    StepState host = {.loss_scale = 2, .gradient_squares = 3};
    StepState *state = case_bytes(t, &host, sizeof host);
    const float *values = parameter(t, 1 + skipped + N);
    CASE_CALL(t, sum_squares, SumSquares, .count = N, .values = values + skipped,
              .total = &state->gradient_squares);
    CASE_CALL(t, clip_and_scale, ClipAndScale, .clip = 1, .state = state);
    case_read(t, &host, state, sizeof host);
    case_report(t, "gradient_norm", &host.gradient_norm, 1);
}

void case_checksum(CaseRun *t, const Case *c) {
    const size_t bytes = (size_t)c->sizes[0] * sizeof(float);
    t->fp32_tolerance = true;
    uint64_t hash = 5, *total = case_bytes(t, &hash, sizeof hash);
    const float *values = parameter(t, c->sizes[0] + 1);
    float *copied = gradient(t, "copied", c->sizes[0] + 1);
    if (!t->fault) t->device->ops->copy(t->device, copied, values, bytes);
    CASE_CALL(t, checksum, Checksum, .bytes = bytes, .memory = copied, .total = total);
    case_read(t, &hash, total, sizeof hash);

    float bits[64];
    for (int i = 0; i < 64; i++) bits[i] = (float)(hash >> i & 1);
    case_report(t, "the hash's bits", bits, 64);
}

void case_muon(CaseRun *t, const Case *c) {
    const int64_t R = c->sizes[0], C = c->sizes[1], N = R * C, all = N * c->sizes[2];
    const StepState start = {
        .gradient_factor = 0.5F, .skipped = !!(c->options & NAN_LOSS), .lr.muon = 0.1};
    Muon op = {.rows = R,
               .columns = C,
               .count = (int)c->sizes[2],
               .momentum = 0.9F,
               .strip_rows = c->options & STRIDED ? 32 : 0,
               .weight_decay = 2,
               .state = case_bytes(t, &start, sizeof start)};
    float *gradients = gradient(t, "gradients", all), *weights = gradient(t, "weights", all);
    float *momenta = case_random(t, "momenta", ELEMENT_FLOAT, all, 0, 0.1F);
    void *compute_weights =
        c->options & MINIMAL ? NULL : case_random(t, "compute_weights", ELEMENT_COMPUTE, all, 0, 1);
    op.scratch = output(t, NULL, muon_device_scratch(t->device, R, C, op.count));
    if (t->fault) return;
    if (c->options & IGNORED) {
        t->device->ops->clear(t->device, gradients, (size_t)N * sizeof *gradients);
        t->device->ops->clear(t->device, momenta, (size_t)N * sizeof *momenta);
    }
    /* The plain kernel does not round to TF32, and the iteration magnifies the difference. */
    const double reach = c->options & STARTUP && t->rounding == PRECISION_TF32 ? 0.25 : 1;
    /* The matrices lie in falling order. A step moves a weight by up to a sixth of its size. */
    for (int i = 0; i < op.count; i++) {
        const int64_t at = (op.count - 1 - i) * N;
        op.matrices[i] =
            (MuonMatrix){.lr_factor = reach * sqrt((double)(R > C ? R : C) / (1 + i % 3)),
                         .gradients = gradients + at,
                         .weights = weights + at,
                         .momenta = momenta + at,
                         .compute_weights = past(t, compute_weights, at)};
    }
    if (!case_before_call(t)) return;
    t->device->ops->muon(t->device, &op);
    case_after_call(t);
}

void case_histogram(CaseRun *t, const Case *c) {
    t->fp32_tolerance = true;
    float *values = parameter(t, c->sizes[0]);
    if (c->options & INFINITE_GRADIENT) plant(t, values, 1, &infinite, sizeof infinite);
    Distribution host = {0}, *result = case_bytes(t, &host, sizeof host);
    CASE_CALL(t, histogram, Histogram, .count = c->sizes[0], .values = values, .result = result);
    case_read(t, &host, result, sizeof host);

    float counts[HISTOGRAM_BINS];
    for (int i = 0; i < HISTOGRAM_BINS; i++) counts[i] = (float)host.counts[i];
    case_report(t, "counts", counts, HISTOGRAM_BINS);
    case_report(t, "range", (float[]){host.least, host.greatest}, 2);
    case_report(t, "squares", &(float){(float)host.squares}, 1);
}
