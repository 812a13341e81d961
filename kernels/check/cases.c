/* What is compared: every operation, on sizes at and around the edges of vectors and tiles. */
#include "kernels/check/cases.h"

#include "kernels/decide.h"

#include <math.h>

enum {
    DROP = 1U << 0,
    BARE = 1U << 1, /* without the operation's optional tensors */
    OUT_IN = 1U << 2,
    TANH = 1U << 3,
    EXACT = 1U << 4,
    CAUSAL = 1U << 5,
    STEEP = 1U << 6, /* inputs large enough to saturate an exponential */
    BAD_GRADIENT = 1U << 7,
    BAD_LOSS = 1U << 8,
    SCALED = 1U << 9, /* with a dynamic loss scale, one step short of growing */
};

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

/* rows, width, vocabulary */
static void embed(Trial *t, const Case *c) {
    int64_t R = c->sizes[0], C = c->sizes[1], V = c->sizes[2], P = 19;
    t->exact = true;
    int32_t *tokens = trial_ids(t, R, V), *positions = trial_ids(t, R, P);
    float *token_table = parameter(t, V * C), *position_table = parameter(t, P * C);
    void *out = output(t, "out", R * C), *d_out = input(t, R * C, 1);
    float *d_tokens = gradient(t, "d_token_table", V * C);
    float *d_positions = gradient(t, "d_position_table", P * C);
    TRIAL_CALL(t, embed_forward, EmbedForward, R, C, tokens, positions, token_table, position_table,
               out);
    TRIAL_CALL(t, embed_backward, EmbedBackward, R, C, tokens, positions, d_out, d_tokens,
               d_positions);
}

/* rows, in, out */
static void linear(Trial *t, const Case *c) {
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
    void *d_in = output(t, "d_in", R * I);
    float *d_weight = gradient(t, "d_weight", I * O);
    float *d_bias = full ? gradient(t, "d_bias", O) : NULL;
    TRIAL_CALL(t, linear_backward, LinearBackward, R, I, O, layout, activation, in_linear, in,
               weight, d_out, d_in, d_weight, d_bias);
}

/* rows, width */
static void norm(Trial *t, const Case *c) {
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

    void *d_out = input(t, R * C, 1), *d_branch = output(t, "d_branch", R * C);
    void *d_residual = full ? trial_random(t, "d_residual", ELEMENT_COMPUTE, R * C, 0, 1)
                            : output(t, "d_residual", R * C);
    float *d_gain = gradient(t, "d_gain", C), *d_bias = gradient(t, "d_bias", C);
    TRIAL_CALL(t, norm_backward, NormBackward, R, C, dropout, sum, statistics, gain, d_out,
               full ? d_residual : NULL, d_residual, d_branch, d_gain, d_bias);
}

/* heads, head size */
static void attention(Trial *t, const Case *c) {
    Attention op = {.heads = c->sizes[0], .head_size = c->sizes[1], .causal = c->options & CAUSAL};
    int32_t offsets[sizeof c->lengths / sizeof *c->lengths] = {0};
    for (const int32_t *length = c->lengths; *length; length++) {
        op.rows += *length;
        offsets[++op.sequences] = (int32_t)op.rows;
        if (*length > op.longest) op.longest = *length;
    }
    int64_t count = op.rows * op.heads * op.head_size;
    op.offsets = trial_bytes(t, offsets, (size_t)(op.sequences + 1) * sizeof *offsets);
    op.dropout = trial_dropout(t, c->options & DROP ? 0.25F : 0, op.rows);
    op.qkv = input(t, 3 * count, c->options & STEEP ? 4 : 1.5F);
    op.out = output(t, "out", count);
    op.log_sum_exp = trial_output(t, "log_sum_exp", ELEMENT_FLOAT, op.heads * op.rows);
    void *d_out = input(t, count, 1), *d_qkv = output(t, "d_qkv", 3 * count);
    float *scratch = trial_output(t, NULL, ELEMENT_FLOAT, op.heads * op.rows);
    if (!t->fault) t->device->ops->attention_forward(t->device, &op);
    TRIAL_CALL(t, attention_backward, AttentionBackward, op, d_out, d_qkv, scratch);
}

/* heads, head size, length */
static void decode(Trial *t, const Case *c) {
    int64_t H = c->sizes[0], D = c->sizes[1], T = c->sizes[2];
    void *qkv = input(t, T * 3 * H * D, 2), *out = output(t, "out", H * D);
    TRIAL_CALL(t, attention_decode, AttentionDecode, T, H, D, qkv, out);
}

static StepState read_state(Trial *t, const StepState *state) {
    StepState host = {0};
    if (t->fault) return host;
    t->device->ops->download(t->device, QUEUE_COMPUTE, &host, state, sizeof host);
    t->fault = t->device->ops->finish(t->device);
    return host;
}

/* rows, classes, stride */
static void loss(Trial *t, const Case *c) {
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

/* count, earlier updates, clip */
static void update(Trial *t, const Case *c) {
    int64_t N = c->sizes[0];
    t->exact = true;
    StepState start = {.loss_sum = c->options & BAD_LOSS ? NAN : 2.5,
                       .loss_scale = 4,
                       .updates = c->sizes[1],
                       .quiet_steps = GROWTH_INTERVAL - 1};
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
    TRIAL_CALL(t, adamw, AdamW, N, 0.05, 0.9, 0.99, 1e-3, 0.1, state, gradients, weights, first,
               second, narrow);
    TRIAL_CALL(t, narrow, Narrow, N, weights, whole);

    StepState end = read_state(t, state);
    trial_report(t, "gradient_factor", &end.gradient_factor, 1);
    trial_report(t, "the loss scale's state",
                 (float[]){end.loss_scale, (float)end.overflowed, (float)end.quiet_steps}, 3);
    trial_report(t, "updates", &(float){(float)end.updates}, 1);
    trial_report(t, "skipped and loss_sum", (float[]){(float)end.skipped, (float)end.loss_sum}, 2);
    if (!(c->options & BAD_GRADIENT)) trial_report(t, "gradient_norm", &end.gradient_norm, 1);
    if (!(c->options & BAD_LOSS)) trial_report(t, "loss", &end.loss, 1);
}

#define CASE(kind, a, b, c, options)                                                               \
    {                                                                                              \
#kind " " #a " " #b " " #c " " #options, kind, {a, b, c }, options, {                      \
            0                                                                                      \
        }                                                                                          \
    }
#define PACKED(heads, size, options, ...)                                                          \
    {                                                                                              \
        "attention " #heads " " #size " " #options " [" #__VA_ARGS__ "]", attention,               \
            {heads, size}, options, {                                                              \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }

const Case check_cases[] = {
    CASE(embed, 1, 1, 1, 0),
    CASE(embed, 67, 33, 11, 0),
    CASE(embed, 130, 136, 1, 0),
    CASE(embed, 300, 200, 500, 0),
    CASE(embed, 4200, 8, 40, 0),
    CASE(embed, 9, 264, 5, 0),

    CASE(linear, 1, 1, 1, 0),
    CASE(linear, 1, 70, 300, TANH | BARE),
    CASE(linear, 2, 300, 70, OUT_IN | BARE),
    CASE(linear, 5, 17, 15, EXACT | OUT_IN),
    CASE(linear, 7, 33, 49, TANH | STEEP),
    CASE(linear, 13, 31, 113, EXACT | STEEP),
    CASE(linear, 64, 64, 64, 0),
    CASE(linear, 37, 24, 56, TANH | OUT_IN),
    CASE(linear, 19, 26, 38, TANH),
    CASE(linear, 19, 26, 38, OUT_IN),
    CASE(linear, 65, 129, 257, TANH),
    CASE(linear, 391, 45, 83, OUT_IN),
    CASE(linear, 531, 40, 24, EXACT | BARE),
    CASE(linear, 23, 523, 401, TANH | OUT_IN),
    CASE(linear, 29, 401, 523, 0),

    CASE(norm, 1, 1, 0, 0),
    CASE(norm, 3, 7, 0, BARE),
    CASE(norm, 65, 33, 0, DROP),
    CASE(norm, 130, 128, 0, DROP | BARE),
    CASE(norm, 2100, 24, 0, 0),
    CASE(norm, 9, 4104, 0, DROP),

    PACKED(1, 1, CAUSAL, 1),
    PACKED(3, 5, CAUSAL, 1, 2, 17, 33),
    PACKED(3, 5, DROP, 1, 2, 17, 33),
    PACKED(2, 32, CAUSAL | DROP, 1, 63, 64, 65),
    PACKED(2, 32, STEEP, 65, 1, 64, 63),
    PACKED(2, 64, CAUSAL | STEEP, 97, 3, 130),
    PACKED(1, 64, DROP, 129, 16),
    PACKED(1, 128, CAUSAL | DROP, 70, 5),
    PACKED(1, 128, 0, 5, 70),
    PACKED(2, 23, CAUSAL | DROP, 211, 96),
    PACKED(1, 200, 0, 31),
    PACKED(1, 64, CAUSAL | DROP, 200),

    CASE(decode, 1, 1, 1, 0),
    CASE(decode, 3, 21, 17, 0),
    CASE(decode, 2, 64, 300, 0),

    CASE(loss, 1, 2, 2, 0),
    CASE(loss, 131, 65, 80, 0),
    CASE(loss, 33, 17, 17, STEEP),
    CASE(loss, 5, 1025, 1088, BARE),
    CASE(loss, 3, 50257, 50304, 0),

    CASE(update, 1, 0, 0, 0),
    CASE(update, 1031, 0, 1, 0),
    CASE(update, 1031, 5000, 1000, 0),
    CASE(update, 70001, 3, 1, 0),
    CASE(update, 20003, 3, 1, BAD_GRADIENT),
    CASE(update, 333, 3, 0, BAD_LOSS | SCALED),
    CASE(update, 4104, 3, 1, SCALED),
    CASE(update, 4104, 3, 1, BAD_GRADIENT | SCALED),
};

const int check_case_count = sizeof check_cases / sizeof *check_cases;

/* Each flash kernel with both masks, on the lengths around a tile's edge. */
const Case attention_cases[] = {
    PACKED(1, 32, CAUSAL, 1, 63, 64, 65),
    PACKED(1, 32, DROP, 1, 63, 64, 65),
    PACKED(1, 64, CAUSAL | DROP, 1, 63, 64, 65),
    PACKED(1, 64, 0, 1, 63, 64, 65),
    PACKED(1, 128, CAUSAL, 1, 63, 64, 65),
    PACKED(1, 128, DROP, 1, 63, 64, 65),
    {0},
};

/* Each transposition and result type, with and without the bias epilogue. */
const Case product_cases[] = {
    CASE(linear, 40, 32, 48, 0),
    CASE(linear, 40, 32, 48, BARE),
    CASE(linear, 40, 32, 48, OUT_IN),
    CASE(linear, 40, 32, 48, OUT_IN | BARE),
    {0},
};
