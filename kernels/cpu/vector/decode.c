/* Attention for a single query, where a tile would leave all lanes but one empty. */
#include "kernels/cpu/vector/operations.h"
#include "kernels/cpu/vector/rows.h"
#include "kernels/cpu/vector/vector_math.h"

static void decode_head(const void *argument, Chunk chunk) {
    const AttentionDecode *op = argument;
    const int64_t head = chunk.index, D = op->head_size, stride = op->kv_stride;
    const int64_t kv_at = head / (op->heads / op->kv_heads) * D;
    const float *query = (const float *)op->q + head * D;
    float *out = (float *)op->out + head * D;
    float scale = 1 / sqrtf((float)D), max = -INFINITY, sum = 0;

    memset(out, 0, (size_t)D * sizeof(float));
    for (int64_t first = 0; first < op->length; first += LANES) {
        const float *keys = (const float *)op->k + kv_at + first * stride;
        const float *values = (const float *)op->v + kv_at + first * stride;
        int64_t count = min_i64(LANES, op->length - first);
        for (int64_t i = 0; i < count; i++)
            chunk.scratch[i] = row_dot(query, keys + i * stride, D) * scale;
        Vec scores = vec_pad(vec_get(chunk.scratch, count), count, -INFINITY);
        float new_max = fmaxf(max, vec_largest(scores)), rescale = expf(max - new_max);
        Vec weights = vec_exp(scores - new_max);
        row_scale(out, rescale, D);
        for (int64_t i = 0; i < count; i++) row_add(out, weights[i], values + i * stride, D);
        sum = sum * rescale + vec_sum(weights);
        max = new_max;
    }
    row_scale(out, 1 / sum, D);
}

void ISA(attention_decode)(Device *device, const AttentionDecode *op) {
    cpu_run(device, op->heads, 1, decode_head, op);
}
