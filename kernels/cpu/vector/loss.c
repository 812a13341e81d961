#include "kernels/cpu/vector/operations.h"
#include "kernels/cpu/vector/rows.h"
#include "kernels/cpu/vector/vector_math.h"

/* Float32 sums stay this short, and float64 joins them. */
enum { RUN = 1024 };

static void row_loss(const CrossEntropy *op, int64_t r) {
    float *logits = (float *)op->logits + r * op->stride;
    const int64_t classes = op->classes;
    const bool gradient = op->state != NULL;
    if (op->targets[r] < 0) {
        op->losses[r] = 0;
        if (gradient) memset(logits, 0, (size_t)op->stride * sizeof(float));
        return;
    }

    const float target = logits[op->targets[r]];
    Vec maxima = vec_set(-INFINITY);
    for (int64_t c = 0, left = classes; left > 0; c += LANES, left -= LANES)
        maxima = vec_max(maxima, vec_pad(vec_get(logits + c, left), left, -INFINITY));
    float max = vec_largest(maxima);

    double sum = 0;
    for (int64_t first = 0; first < classes; first += RUN) {
        Vec sums = {0};
        for (int64_t c = first, left = min_i64(RUN, classes - c); left > 0;
             c += LANES, left -= LANES) {
            Vec weights = vec_pad(vec_exp(vec_get(logits + c, left) - max), left, 0);
            sums += weights;
            if (gradient) vec_put(logits + c, weights, left);
        }
        sum += vec_sum(sums);
    }
    op->losses[r] = (float)(log(sum) + ((double)max - target));
    if (!gradient) return;

    float weight = op->weight * op->state->loss_scale;
    row_scale(logits, (float)(weight / sum), classes);
    logits[op->targets[r]] -= weight;
    memset(logits + classes, 0, (size_t)(op->stride - classes) * sizeof(float));
}

static void row_losses(const void *argument, Chunk rows) {
    const CrossEntropy *op = argument;
    for (int64_t r = rows.first; r < rows.end; r++) row_loss(op, r);
}

void ISA(cross_entropy)(Device *device, const CrossEntropy *op) {
    cpu_run(device, op->rows, rows_per_task(op->classes), row_losses, op);
}
