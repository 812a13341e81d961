#include "kernels/dropout.h"
#include "kernels/reference/reference.h"

#include <math.h>
#include <string.h>

/* One query of one head, and the rows [first, end) that it sees. */
typedef struct {
    const Attention *op;
    int64_t head, row, first, end;
} Query;

static int64_t query_index(const Query *q) {
    return q->row * q->op->q_stride + q->head * q->op->head_size;
}

static int64_t key_index(const Query *q, int64_t key) {
    return key * q->op->kv_stride + q->head / (q->op->heads / q->op->kv_heads) * q->op->head_size;
}

static const float *query_of(const Query *q) {
    return (const float *)q->op->q + query_index(q);
}

static const float *key_of(const Query *q, int64_t key) {
    return (const float *)q->op->k + key_index(q, key);
}

static const float *value_of(const Query *q, int64_t key) {
    return (const float *)q->op->v + key_index(q, key);
}

static double dot(const float *a, const float *b, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) sum += (double)a[i] * b[i];
    return sum;
}

static double score(const Query *q, int64_t key) {
    int64_t D = q->op->head_size;
    return dot(query_of(q), key_of(q, key), D) / sqrt((double)D);
}

static double log_sum_exp(const Query *q) {
    double max = -INFINITY, sum = 0;
    for (int64_t key = q->first; key < q->end; key++) max = fmax(max, score(q, key));
    for (int64_t key = q->first; key < q->end; key++) sum += exp(score(q, key) - max);
    return max + log(sum);
}

static double dropout_of(const Query *q, int64_t key) {
    return dropout_factor(&q->op->dropout, q->row, q->head, key - q->first);
}

/* Writes the query's output, and returns the logarithm of its softmax's denominator. */
static double attend(const Query *q, float *out) {
    double total = log_sum_exp(q), sum[MAX_HEAD_SIZE] = {0};
    for (int64_t key = q->first; key < q->end; key++) {
        double weight = exp(score(q, key) - total) * dropout_of(q, key);
        for (int64_t d = 0; d < q->op->head_size; d++) sum[d] += weight * value_of(q, key)[d];
    }
    for (int64_t d = 0; d < q->op->head_size; d++) out[d] = (float)sum[d];
    return total;
}

static Query query_at(const Attention *op, int64_t head, int64_t row) {
    int64_t s = 0;
    while (op->offsets[s + 1] <= row) s++;
    return (Query){.op = op,
                   .head = head,
                   .row = row,
                   .first = op->offsets[s],
                   .end = op->causal ? row + 1 : op->offsets[s + 1]};
}

void reference_attention_forward(const Attention *op) {
    for (int64_t row = op->offsets[0]; row < op->offsets[op->sequences]; row++)
        for (int64_t head = 0; head < op->heads; head++) {
            Query q = query_at(op, head, row);
            float *out = (float *)op->out + (row * op->heads + head) * op->head_size;
            op->log_sum_exp[head * op->rows + row] = (float)attend(&q, out);
        }
}

static void add_scaled(float *to, double factor, const float *from, int64_t count) {
    for (int64_t i = 0; i < count; i++) to[i] = (float)(to[i] + factor * from[i]);
}

static void attend_backward(const Query *q, const float *d_out, const AttentionBackward *op) {
    int64_t D = q->op->head_size;
    double total = log_sum_exp(q), expected = 0;
    for (int64_t key = q->first; key < q->end; key++)
        expected +=
            exp(score(q, key) - total) * dropout_of(q, key) * dot(d_out, value_of(q, key), D);

    for (int64_t key = q->first; key < q->end; key++) {
        double weight = exp(score(q, key) - total);
        double d_weight = dropout_of(q, key) * dot(d_out, value_of(q, key), D);
        double d_dot = weight * (d_weight - expected) / sqrt((double)D);
        add_scaled((float *)op->d_q + query_index(q), d_dot, key_of(q, key), D);
        add_scaled((float *)op->d_k + key_index(q, key), d_dot, query_of(q), D);
        add_scaled((float *)op->d_v + key_index(q, key), weight * dropout_of(q, key), d_out, D);
    }
}

void reference_attention_backward(const AttentionBackward *op) {
    const Attention *f = &op->forward;
    const float *d_out = op->d_out;
    const int64_t first = f->offsets[0], end = f->offsets[f->sequences];
    const size_t head_bytes = (size_t)f->head_size * sizeof(float);
    for (int64_t row = first; row < end; row++) {
        memset((float *)op->d_q + row * f->q_stride, 0, (size_t)f->heads * head_bytes);
        memset((float *)op->d_k + row * f->kv_stride, 0, (size_t)f->kv_heads * head_bytes);
        memset((float *)op->d_v + row * f->kv_stride, 0, (size_t)f->kv_heads * head_bytes);
    }
    for (int64_t row = first; row < end; row++)
        for (int64_t head = 0; head < f->heads; head++) {
            Query q = query_at(f, head, row);
            attend_backward(&q, d_out + (row * f->heads + head) * f->head_size, op);
        }
}

void reference_attention_decode(const AttentionDecode *op) {
    const Attention whole = {.heads = op->heads,
                             .kv_heads = op->kv_heads,
                             .head_size = op->head_size,
                             .q = op->q,
                             .k = op->k,
                             .v = op->v,
                             .kv_stride = op->kv_stride};
    for (int64_t head = 0; head < op->heads; head++) {
        Query q = {.op = &whole, .head = head, .row = 0, .first = 0, .end = op->length};
        attend(&q, (float *)op->out + head * op->head_size);
    }
}
