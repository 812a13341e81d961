#include "kernels/cpu/vector/matmul.h"
#include "kernels/cpu/vector/operations.h"
#include "kernels/cpu/vector/rows.h"
#include "kernels/cpu/vector/vector_math.h"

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

/* The sums down the columns of a matrix: a bias's gradient. */
typedef struct {
    int64_t rows, width;
    const float *matrix;
    float *sums;
    bool add;
    /* Rows go in groups fixed by the shape, and each group leaves its own sums. */
    int64_t group_rows;
    float *partials; /* [groups, width] */
} ColumnSums;

static void sum_group(const void *argument, int64_t index, float *scratch) {
    (void)scratch;
    const ColumnSums *op = argument;
    const int64_t C = op->width;
    const Span rows = span_of(index, op->group_rows, op->rows);
    const float *matrix = op->matrix;
    float *sum = op->partials + index * C;
    row_copy(sum, 1, matrix + rows.first * C, C);
    for (int64_t r = rows.first + 1; r < rows.end; r++) row_add(sum, 1, matrix + r * C, C);
}

enum { MAX_GROUPS = 16, BIAS_COLUMNS = 4096 };

static void sum_columns(const void *argument, int64_t index, float *scratch) {
    const ColumnSums *op = argument;
    Span columns = span_of(index, BIAS_COLUMNS, op->width);
    int64_t count = columns.end - columns.first;
    memset(scratch, 0, BIAS_COLUMNS * sizeof(float));
    for (int64_t r = 0; r < op->rows; r++)
        row_add(scratch, 1, op->matrix + r * op->width + columns.first, count);
    row_put(op->sums + columns.first, scratch, count, op->add);
}

/* Either way a task reads long runs of memory in order. */
static void column_sums(Device *device, ColumnSums op) {
    const int64_t C = op.width;
    if (!op.sums) return;
    if (C > CPU_PARTIALS / MAX_GROUPS) {
        cpu_run(device, divide_up(C, BIAS_COLUMNS), sum_columns, &op);
        return;
    }
    op.group_rows = divide_up(op.rows, min_i64(MAX_GROUPS, divide_up(op.rows, 128)));
    op.partials = ((Cpu *)device)->partials;
    const int64_t count = divide_up(op.rows, op.group_rows);
    cpu_run(device, count, sum_group, &op);
    for (int64_t g = 0; g < count; g++) row_put(op.sums, op.partials + g * C, C, op.add || g > 0);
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
        .accumulate = op->accumulate,
    };
    Product d_in = {
        .rows = op->rows,
        .columns = op->in_width,
        .depth = op->out_width,
        .a = {op->d_out, false},
        .b = {op->weight, in_out},
        .c = op->d_in,
        .accumulate = op->add_to_d_in,
        .epilogue = op->in_activation != ACTIVATION_NONE ? activate_backward : NULL,
        .context = op,
        .beside = op->in_linear,
    };
    column_sums(device,
                (ColumnSums){op->rows, op->out_width, op->d_out, op->d_bias, op->accumulate});
    ISA(product_run)(device, &d_weight);
    /* Last, so that the next operation finds it in cache. */
    ISA(product_run)(device, &d_in);
    column_sums(device,
                (ColumnSums){op->rows, op->in_width, op->d_in, op->d_in_bias, op->accumulate});
}
