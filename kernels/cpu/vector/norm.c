#include "kernels/cpu/vector/operations.h"
#include "kernels/cpu/vector/rows.h"
#include "kernels/cpu/vector/vector_math.h"

INLINE void forward_row(const NormForward *op, int64_t r) {
    const int64_t C = op->width;
    const float *residual = op->residual, *branch = (const float *)op->branch + r * C;
    float *sum = (float *)op->sum + r * C, *out = (float *)op->out + r * C;
    DropoutMask mask = row_dropout(&op->dropout, r);

    Vec total = {0}, squares = {0};
    for (int64_t c = 0, left = C; left > 0; c += LANES, left -= LANES) {
        Vec x = drop(&mask, vec_get(branch + c, left), c);
        if (residual) x += vec_get(residual + r * C + c, left);
        vec_put(sum + c, x, left);
        total += x;
    }
    float mean = op->kind == RMS_NORM ? 0 : vec_sum(total) / (float)C;
    for (int64_t c = 0, left = C; left > 0; c += LANES, left -= LANES) {
        Vec centred = vec_pad(vec_get(sum + c, left) - mean, left, 0);
        squares = vec_fma(centred, centred, squares);
    }
    float scale = 1 / sqrtf(vec_sum(squares) / (float)C + op->epsilon);
    for (int64_t c = 0, left = C; left > 0; c += LANES, left -= LANES) {
        Vec normal = (vec_get(sum + c, left) - mean) * scale;
        Vec bias = op->bias ? vec_get(op->bias + c, left) : vec_set(0);
        vec_put(out + c, vec_fma(normal, vec_get(op->gain + c, left), bias), left);
    }
    op->statistics[2 * r] = mean;
    op->statistics[2 * r + 1] = scale;
}

static void forward_rows(const void *argument, Chunk rows) {
    const NormForward op = *(const NormForward *)argument;
    for (int64_t r = rows.first; r < rows.end; r++) forward_row(&op, r);
}

void ISA(norm_forward)(Device *device, const NormForward *op) {
    cpu_run(device, op->rows, rows_per_task(op->width), forward_rows, op);
}

/* The column sums that the backward pass yields. */
enum { D_GAIN, D_BIAS, D_BRANCH_BIAS, SUMS };

/* `sums` is [SUMS, width]. */
INLINE void backward_row(const NormBackward *op, int64_t r, float *sums) {
    const int64_t C = op->width;
    float *d_gain = sums + D_GAIN * C, *d_bias = sums + D_BIAS * C,
          *d_branch_bias = sums + D_BRANCH_BIAS * C;
    const float *sum = (const float *)op->sum + r * C, *d_out = (const float *)op->d_out + r * C;
    const float *d_sum = op->d_sum;
    const float mean = op->statistics[2 * r], scale = op->statistics[2 * r + 1];
    DropoutMask mask = row_dropout(&op->dropout, r);

    Vec totals = {0}, projections = {0};
    for (int64_t c = 0, left = C; left > 0; c += LANES, left -= LANES) {
        Vec normal = (vec_get(sum + c, left) - mean) * scale, d = vec_get(d_out + c, left);
        vec_put(d_gain + c, vec_fma(d, normal, vec_get(d_gain + c, left)), left);
        if (op->d_bias) vec_put(d_bias + c, d + vec_get(d_bias + c, left), left);
        d *= vec_get(op->gain + c, left);
        totals += d;
        projections = vec_fma(d, normal, projections);
    }
    float average = op->kind == RMS_NORM ? 0 : vec_sum(totals) / (float)C;
    float projection = vec_sum(projections) / (float)C;
    for (int64_t c = 0, left = C; left > 0; c += LANES, left -= LANES) {
        Vec normal = (vec_get(sum + c, left) - mean) * scale;
        Vec d = vec_get(d_out + c, left) * vec_get(op->gain + c, left);
        d = (d - average - normal * projection) * scale;
        if (d_sum) d += vec_get(d_sum + r * C + c, left);
        vec_put((float *)op->d_residual + r * C + c, d, left);
        d = drop(&mask, d, c);
        if (op->d_branch) vec_put((float *)op->d_branch + r * C + c, d, left);
        if (op->d_branch_bias)
            vec_put(d_branch_bias + c, d + vec_get(d_branch_bias + c, left), left);
    }
}

/* Rows go in groups fixed by the shape; each group leaves its own sums. */
typedef struct {
    NormBackward op;
    float *partials; /* [groups, SUMS, width] */
} Groups;

static void backward_group(const void *argument, Chunk rows) {
    const Groups groups = *(const Groups *)argument;
    const int64_t C = groups.op.width;
    memset(rows.scratch, 0, SUMS * (size_t)C * sizeof(float));
    for (int64_t r = rows.first; r < rows.end; r++) backward_row(&groups.op, r, rows.scratch);
    memcpy(groups.partials + rows.index * SUMS * C, rows.scratch, SUMS * (size_t)C * sizeof(float));
}

void ISA(norm_backward)(Device *device, const NormBackward *op) {
    const int64_t C = op->width;
    int64_t most = min_i64(min_i64(64, CPU_PARTIALS / (SUMS * C)), divide_up(op->rows, 32));
    const int64_t group_rows = divide_up(op->rows, most), count = divide_up(op->rows, group_rows);
    const Groups groups = {.op = *op, .partials = ((Cpu *)device)->partials};
    cpu_run(device, op->rows, group_rows, backward_group, &groups);
    float *const sums[SUMS] = {op->d_gain, op->d_bias, op->d_branch_bias};
    for (int i = 0; i < SUMS; i++)
        for (int64_t g = 0; sums[i] && g < count; g++)
            row_put(sums[i], groups.partials + (g * SUMS + i) * C, C, op->accumulate || g > 0);
}
