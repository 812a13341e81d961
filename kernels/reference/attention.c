#include "kernels/noise.h"
#include "kernels/reference/reference.h"

#include <math.h>
#include <string.h>

enum { QUERY, KEY, VALUE };

/* One query of one head, and the rows [first, end) that it sees. */
typedef struct {
    const Attention *op;
    int64_t head, row, first, end;
} Query;

static int64_t qkv_index(const Query *q, int64_t row, int part) {
    return ((row * 3 + part) * q->op->heads + q->head) * q->op->head_size;
}

static const float *vector(const Query *q, int64_t row, int part) {
    return (const float *)q->op->qkv + qkv_index(q, row, part);
}

static double dot(const float *a, const float *b, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) sum += (double)a[i] * b[i];
    return sum;
}

static double score(const Query *q, int64_t key) {
    int64_t D = q->op->head_size;
    return dot(vector(q, q->row, QUERY), vector(q, key, KEY), D) / sqrt((double)D);
}

static double log_sum_exp(const Query *q) {
    double max = -INFINITY, sum = 0;
    for (int64_t key = q->first; key < q->end; key++) max = fmax(max, score(q, key));
    for (int64_t key = q->first; key < q->end; key++) sum += exp(score(q, key) - max);
    return max + log(sum);
}

static double kept(const Query *q, int64_t key) {
    return noise_factor(&q->op->dropout, q->row, q->head, key - q->first);
}

/* Writes the query's output, and returns the logarithm of its softmax's denominator. */
static double attend(const Query *q, float *out) {
    double total = log_sum_exp(q), sum[MAX_HEAD_SIZE] = {0};
    for (int64_t key = q->first; key < q->end; key++) {
        double weight = exp(score(q, key) - total) * kept(q, key);
        for (int64_t d = 0; d < q->op->head_size; d++) sum[d] += weight * vector(q, key, VALUE)[d];
    }
    for (int64_t d = 0; d < q->op->head_size; d++) out[d] = (float)sum[d];
    return total;
}

static Query query_at(const Attention *op, int64_t head, int64_t row) {
    int64_t s = 0;
    while (op->offsets[s + 1] <= row) s++;
    return (Query){op, head, row, op->offsets[s], op->causal ? row + 1 : op->offsets[s + 1]};
}

void reference_attention_forward(Device *device, const Attention *op) {
    (void)device;
    for (int64_t row = 0; row < op->rows; row++)
        for (int64_t head = 0; head < op->heads; head++) {
            Query q = query_at(op, head, row);
            float *out = (float *)op->out + (row * op->heads + head) * op->head_size;
            op->log_sum_exp[head * op->rows + row] = (float)attend(&q, out);
        }
}

static void add_scaled(float *to, double factor, const float *from, int64_t count) {
    for (int64_t i = 0; i < count; i++) to[i] = (float)(to[i] + factor * from[i]);
}

static void attend_backward(const Query *q, const float *d_out, float *d_qkv) {
    int64_t D = q->op->head_size;
    double total = log_sum_exp(q), expected = 0;
    for (int64_t key = q->first; key < q->end; key++)
        expected +=
            exp(score(q, key) - total) * kept(q, key) * dot(d_out, vector(q, key, VALUE), D);

    for (int64_t key = q->first; key < q->end; key++) {
        double weight = exp(score(q, key) - total);
        double d_weight = kept(q, key) * dot(d_out, vector(q, key, VALUE), D);
        double d_product = weight * (d_weight - expected) / sqrt((double)D);
        add_scaled(d_qkv + qkv_index(q, q->row, QUERY), d_product, vector(q, key, KEY), D);
        add_scaled(d_qkv + qkv_index(q, key, KEY), d_product, vector(q, q->row, QUERY), D);
        add_scaled(d_qkv + qkv_index(q, key, VALUE), weight * kept(q, key), d_out, D);
    }
}

void reference_attention_backward(Device *device, const AttentionBackward *op) {
    (void)device;
    const Attention *f = &op->forward;
    const float *d_out = op->d_out;
    memset(op->d_qkv, 0, (size_t)(f->rows * 3 * f->heads * f->head_size) * sizeof(float));
    for (int64_t row = 0; row < f->rows; row++)
        for (int64_t head = 0; head < f->heads; head++) {
            Query q = query_at(f, head, row);
            attend_backward(&q, d_out + (row * f->heads + head) * f->head_size, op->d_qkv);
        }
}

void reference_attention_decode(Device *device, const AttentionDecode *op) {
    (void)device;
    Attention whole = {.heads = op->heads, .head_size = op->head_size, .qkv = op->qkv};
    for (int64_t head = 0; head < op->heads; head++) {
        Query q = {&whole, head, op->length - 1, 0, op->length};
        attend(&q, (float *)op->out + head * op->head_size);
    }
}
