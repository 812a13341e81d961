/* Attention in tiles, with a running softmax, so that memory does not grow with the length.
 * A tile of scores is [keys, queries]: with a query in each lane, the softmax's maximum and sum
 * run down the tile and need no reduction across lanes. */
#include "kernels/cpu/vector/functions.h"
#include "kernels/cpu/vector/rows.h"
#include "kernels/cpu/vector/table.h"
#include "kernels/cpu/vector/tile.h"

#include <assert.h>

enum { QUERY_VECTORS = 2, QUERIES = QUERY_VECTORS * LANES, KEYS = 96 };

typedef struct {
    float queries[MAX_HEAD_SIZE * QUERIES], d_out[MAX_HEAD_SIZE * QUERIES]; /* transposed */
    float scores[KEYS * QUERIES], d_scores[KEYS * QUERIES];
} Scratch;
static_assert(sizeof(Scratch) <= CPU_SCRATCH * sizeof(float), "the tiles fit the scratch");

/* A block of queries in one head of one sequence. Positions count from the sequence's start. */
typedef struct {
    int64_t size, qkv_row, out_row; /* the head's size, and the strides between positions */
    int64_t qkv_at, out_at;         /* where the head starts in those arrays */
    int64_t first, count;           /* the queries */
    int64_t visible;                /* the keys that any of them sees */
    const float *q, *k, *v;
    float *log_sum_exp; /* [count] */
    float scale;
    bool causal, dropout;
    Noise noise[QUERY_VECTORS];
} Block;

static int64_t length_of(const Attention *op, int64_t sequence) {
    return op->offsets[sequence + 1] - op->offsets[sequence];
}

static Block block_at(const Attention *op, int64_t sequence, int64_t head, int64_t first) {
    int64_t D = op->head_size, C = op->heads * D;
    int64_t row = op->offsets[sequence], length = length_of(op, sequence);
    Block b = {
        .size = D,
        .qkv_row = 3 * C,
        .out_row = C,
        .qkv_at = row * 3 * C + head * D,
        .out_at = row * C + head * D,
        .first = first,
        .count = min_i64(QUERIES, length - first),
        .log_sum_exp = op->log_sum_exp + head * op->rows + row + first,
        .scale = 1 / sqrtf((float)D),
        .causal = op->causal,
        .dropout = op->dropout.probability > 0,
    };
    b.visible = op->causal ? first + b.count : length;
    b.q = (const float *)op->qkv + b.qkv_at;
    b.k = b.q + C;
    b.v = b.k + C;
    for (int64_t i = 0; b.dropout && i < b.count; i++) {
        uint64_t key = noise_key(&op->dropout, row + first + i, head);
        Noise *noise = &b.noise[i / LANES];
        if (i % LANES == 0) *noise = noise_of(&op->dropout, key);
        noise->low[i % LANES] = (uint32_t)key;
        noise->high[i % LANES] = (uint32_t)(key >> 32);
    }
    return b;
}

/* tile [keys, queries] = rows [keys, size] x transposed [size, queries] */
static void fill_tile(const Block *b, float *tile, const float *rows, Span keys,
                      const float *transposed) {
    ISA(tile_multiply)
    (&(Tile){.rows = keys.end - keys.first,
             .columns = divide_up(b->count, LANES) * LANES,
             .depth = b->size,
             .a = rows + keys.first * b->qkv_row,
             .a_row = b->qkv_row,
             .a_step = 1,
             .b = transposed,
             .b_step = QUERIES,
             .c = tile,
             .c_row = QUERIES});
}

/* out [queries, size] (+)= tile' x rows [keys, size]; the first tile of keys overwrites. */
static void sum_over_keys(const Block *b, float *out, int64_t out_row, const float *tile,
                          const float *rows, Span keys) {
    ISA(tile_multiply)
    (&(Tile){.rows = b->count,
             .columns = b->size,
             .depth = keys.end - keys.first,
             .a = tile,
             .a_row = 1,
             .a_step = QUERIES,
             .b = rows + keys.first * b->qkv_row,
             .b_step = b->qkv_row,
             .start = keys.first > 0 ? out : NULL,
             .start_row = out_row,
             .c = out,
             .c_row = out_row});
}

/* d_rows [keys, size] += tile x from [queries, size] */
static void sum_over_queries(const Block *b, float *d_rows, Span keys, const float *tile,
                             const float *from, int64_t from_row) {
    float *to = d_rows + keys.first * b->qkv_row;
    ISA(tile_multiply)
    (&(Tile){.rows = keys.end - keys.first,
             .columns = b->size,
             .depth = b->count,
             .a = tile,
             .a_row = QUERIES,
             .a_step = 1,
             .b = from,
             .b_step = from_row,
             .start = to,
             .start_row = b->qkv_row,
             .c = to,
             .c_row = b->qkv_row});
}

/* The scaled scores of one key for the queries from `lane` on, with the future masked. */
INLINE Vec scores_at(const Block *b, const float *tile, int64_t lane, int64_t key) {
    Vec scores = vec_load(tile) * b->scale;
    int64_t hidden = key - (b->first + lane);
    if (!b->causal || hidden <= 0) return scores;
    return vec_select(vec_lanes() >= (int32_t)hidden, scores, vec_set(-INFINITY));
}

INLINE Vec kept(const Block *b, int64_t lane, int64_t key) {
    return noise_factors(&b->noise[lane / LANES], (VecInt){0} + (int32_t)key);
}

/* Turns scores into weights relative to the new maximum. Returns the factor for what came before.
 */
INLINE Vec softmax_tile(const Block *b, float *tile, int64_t lane, Span keys, Vec *max, Vec *sum) {
    Vec new_max = *max, tile_sum = {0};
    float *at = tile + lane;
    for (int64_t key = keys.first; key < keys.end; key++, at += QUERIES)
        new_max = vec_max(new_max, scores_at(b, at, lane, key));
    at = tile + lane;
    for (int64_t key = keys.first; key < keys.end; key++, at += QUERIES) {
        Vec weights = vec_exp(scores_at(b, at, lane, key) - new_max);
        tile_sum += weights;
        vec_store(at, b->dropout ? weights * kept(b, lane, key) : weights);
    }
    Vec shrink = vec_exp(*max - new_max);
    *sum = vec_fma(*sum, shrink, tile_sum);
    *max = new_max;
    return shrink;
}

static void forward_block(const void *argument, int64_t index, float *scratch) {
    const Attention *op = argument;
    Scratch *s = (Scratch *)scratch;
    int64_t blocks = divide_up(op->longest, QUERIES), first = index % blocks * QUERIES;
    int64_t sequence = index / blocks / op->heads, head = index / blocks % op->heads;
    if (first >= length_of(op, sequence)) return;

    const Block b = block_at(op, sequence, head, first);
    float *out = (float *)op->out + b.out_at + first * b.out_row;
    Vec max[QUERY_VECTORS], sum[QUERY_VECTORS] = {0}, shrink[QUERY_VECTORS] = {0};
    for (int v = 0; v < QUERY_VECTORS; v++) max[v] = vec_set(-INFINITY);
    ISA(tile_transpose)(s->queries, QUERIES, b.q + first * b.qkv_row, b.qkv_row, b.count, b.size);

    for (int64_t t = 0; t * KEYS < b.visible; t++) {
        Span keys = span_of(t, KEYS, b.visible);
        fill_tile(&b, s->scores, b.k, keys, s->queries);
        for (int64_t v = 0; v * LANES < b.count; v++)
            shrink[v] = softmax_tile(&b, s->scores, v * LANES, keys, &max[v], &sum[v]);
        for (int64_t i = 0; t > 0 && i < b.count; i++)
            row_scale(out + i * b.out_row, shrink[i / LANES][i % LANES], b.size);
        sum_over_keys(&b, out, b.out_row, s->scores, b.v, keys);
    }
    for (int64_t i = 0; i < b.count; i++) {
        float total = sum[i / LANES][i % LANES];
        row_scale(out + i * b.out_row, 1 / total, b.size);
        b.log_sum_exp[i] = max[i / LANES][i % LANES] + logf(total);
    }
}

void ISA(attention_forward)(Device *device, const Attention *op) {
    cpu_run(device, op->sequences * op->heads * divide_up(op->longest, QUERIES), forward_block, op);
}

/* Turns scores into weights, and the weights' gradients into those of the raw products. */
INLINE void softmax_tile_backward(const Block *b, Scratch *s, int64_t lane, Span keys,
                                  Vec expected) {
    Vec log_sum_exp = vec_get(b->log_sum_exp + lane, b->count - lane);
    for (int64_t key = keys.first, at = lane; key < keys.end; key++, at += QUERIES) {
        Vec weights = vec_exp(scores_at(b, s->scores + at, lane, key) - log_sum_exp);
        Vec dropped = b->dropout ? weights * kept(b, lane, key) : weights;
        Vec d_scores = dropped * vec_load(s->d_scores + at) - weights * expected;
        vec_store(s->scores + at, dropped);
        vec_store(s->d_scores + at, d_scores * b->scale);
    }
}

static void backward_block(const AttentionBackward *op, const Block *b, Scratch *s) {
    int64_t out_at = b->out_at + b->first * b->out_row;
    const float *q = b->q + b->first * b->qkv_row;
    const float *out = (const float *)op->forward.out + out_at;
    const float *d_out = (const float *)op->d_out + out_at;
    float *d_q = (float *)op->d_qkv + b->qkv_at, *d_k = d_q + b->out_row, *d_v = d_k + b->out_row;

    /* The mean gradient of a query's weights, under those weights, equals out . d_out. */
    float expected[QUERIES] = {0};
    for (int64_t i = 0; i < b->count; i++)
        expected[i] = row_dot(out + i * b->out_row, d_out + i * b->out_row, b->size);
    ISA(tile_transpose)(s->queries, QUERIES, q, b->qkv_row, b->count, b->size);
    ISA(tile_transpose)(s->d_out, QUERIES, d_out, b->out_row, b->count, b->size);

    for (int64_t t = 0; t * KEYS < b->visible; t++) {
        Span keys = span_of(t, KEYS, b->visible);
        fill_tile(b, s->scores, b->k, keys, s->queries);
        fill_tile(b, s->d_scores, b->v, keys, s->d_out);
        for (int64_t lane = 0; lane < b->count; lane += LANES)
            softmax_tile_backward(b, s, lane, keys, vec_load(expected + lane));
        sum_over_queries(b, d_v, keys, s->scores, d_out, b->out_row);
        sum_over_queries(b, d_k, keys, s->d_scores, q, b->qkv_row);
        sum_over_keys(b, d_q + b->first * b->qkv_row, b->qkv_row, s->d_scores, b->k, keys);
    }
}

/* Every block of queries adds to the same keys and values, so one task takes them in order. */
static void backward_head(const void *argument, int64_t index, float *scratch) {
    const AttentionBackward *op = argument;
    const Attention *f = &op->forward;
    int64_t sequence = index / f->heads, head = index % f->heads, C = f->heads * f->head_size;

    for (int64_t row = f->offsets[sequence]; row < f->offsets[sequence + 1]; row++) {
        float *d_k = (float *)op->d_qkv + (row * 3 + 1) * C + head * f->head_size;
        memset(d_k, 0, (size_t)f->head_size * sizeof(float));
        memset(d_k + C, 0, (size_t)f->head_size * sizeof(float));
    }
    for (int64_t first = 0; first < length_of(f, sequence); first += QUERIES) {
        const Block b = block_at(f, sequence, head, first);
        backward_block(op, &b, (Scratch *)scratch);
    }
}

void ISA(attention_backward)(Device *device, const AttentionBackward *op) {
    cpu_run(device, op->forward.sequences * op->forward.heads, backward_head, op);
}
