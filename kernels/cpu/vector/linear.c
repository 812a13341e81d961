#include "kernels/cpu/vector/functions.h"
#include "kernels/cpu/vector/product.h"
#include "kernels/cpu/vector/rows.h"
#include "kernels/cpu/vector/table.h"

INLINE Gate gate(Activation activation, Vec x) {
    return activation == ACTIVATION_GELU_TANH ? gate_tanh(x) : gate_exact(x);
}

static void activate(const void *context, int64_t offset, int64_t count) {
    const LinearForward *op = context;
    const Activation activation = op->activation;
    const float *linear = op->linear ? op->linear : op->out;
    float *out = op->out;
    for (int64_t i = offset, left = count; left > 0; i += LANES, left -= LANES) {
        Vec x = vec_get(linear + i, left);
        vec_put(out + i, activation == ACTIVATION_NONE ? x : x * gate(activation, x).value, left);
    }
}

void ISA(linear_forward)(Device *device, const LinearForward *op) {
    Product product = {
        .rows = op->rows,
        .columns = op->out_width,
        .depth = op->in_width,
        .a = {op->in, false},
        .b = {op->weight, op->layout == WEIGHT_OUT_IN},
        .c = op->linear ? op->linear : op->out,
        .bias = op->bias,
        .epilogue = op->activation != ACTIVATION_NONE || op->linear ? activate : NULL,
        .context = op,
        .beside = op->linear ? op->out : NULL,
    };
    ISA(product_run)(device, &product);
}

static void activate_backward(const void *context, int64_t offset, int64_t count) {
    const LinearBackward *op = context;
    const Activation activation = op->in_activation;
    const float *linear = op->in_linear;
    float *d_in = op->d_in;
    for (int64_t i = offset, left = count; left > 0; i += LANES, left -= LANES) {
        Vec x = vec_get(linear + i, left);
        Gate g = gate(activation, x);
        vec_put(d_in + i, vec_get(d_in + i, left) * vec_fma(x, g.slope, g.value), left);
    }
}

/* Rows go in groups fixed by the shape, and each group leaves its own sums. */
typedef struct {
    const LinearBackward *op;
    int64_t group_rows;
    float *partials; /* [groups, out_width] */
} Groups;

static void sum_group(const void *argument, int64_t index, float *scratch) {
    (void)scratch;
    const Groups *groups = argument;
    const int64_t C = groups->op->out_width;
    const Span rows = span_of(index, groups->group_rows, groups->op->rows);
    const float *d_out = groups->op->d_out;
    float *sum = groups->partials + index * C;
    row_copy(sum, 1, d_out + rows.first * C, C);
    for (int64_t r = rows.first + 1; r < rows.end; r++) row_add(sum, 1, d_out + r * C, C);
}

enum { MAX_GROUPS = 16, BIAS_COLUMNS = 4096 };

static void sum_columns(const void *argument, int64_t index, float *scratch) {
    const LinearBackward *op = argument;
    Span columns = span_of(index, BIAS_COLUMNS, op->out_width);
    int64_t count = columns.end - columns.first;
    memset(scratch, 0, BIAS_COLUMNS * sizeof(float));
    for (int64_t r = 0; r < op->rows; r++)
        row_add(scratch, 1, (const float *)op->d_out + r * op->out_width + columns.first, count);
    row_add(op->d_bias + columns.first, 1, scratch, count);
}

/* Either way a task reads long runs of memory in order. */
static void bias_backward(Device *device, const LinearBackward *op) {
    const int64_t C = op->out_width;
    if (C > CPU_PARTIALS / MAX_GROUPS) {
        cpu_run(device, divide_up(C, BIAS_COLUMNS), sum_columns, op);
        return;
    }
    const Groups groups = {op, divide_up(op->rows, min_i64(MAX_GROUPS, divide_up(op->rows, 128))),
                           ((Cpu *)device)->partials};
    const int64_t count = divide_up(op->rows, groups.group_rows);
    cpu_run(device, count, sum_group, &groups);
    for (int64_t g = 0; g < count; g++) row_add(op->d_bias, 1, groups.partials + g * C, C);
}

void ISA(linear_backward)(Device *device, const LinearBackward *op) {
    bool in_out = op->layout == WEIGHT_IN_OUT;
    Product d_weight = {
        .rows = in_out ? op->in_width : op->out_width,
        .columns = in_out ? op->out_width : op->in_width,
        .depth = op->rows,
        .a = {in_out ? op->in : op->d_out, true},
        .b = {in_out ? op->d_out : op->in, false},
        .c = op->d_weight,
        .accumulate = true,
    };
    Product d_in = {
        .rows = op->rows,
        .columns = op->in_width,
        .depth = op->out_width,
        .a = {op->d_out, false},
        .b = {op->weight, in_out},
        .c = op->d_in,
        .epilogue = op->in_activation != ACTIVATION_NONE ? activate_backward : NULL,
        .context = op,
        .beside = op->in_linear,
    };
    if (op->d_bias) bias_backward(device, op);
    ISA(product_run)(device, &d_weight);
    /* Last, so that the next operation finds it in cache. */
    ISA(product_run)(device, &d_in);
}
