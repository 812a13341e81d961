/* Attention in tiles, with a running softmax, so that memory does not grow with the length.
 *
 * A task copies a band of one head's queries into its scratch, and then each tile of keys in turn:
 * in place, a head's rows lie a page apart and share a few cache sets. A tile of scores is [keys,
 * queries]: with a query in each lane, the softmax's maximum and sum run down the tile and need no
 * reduction across lanes. */
#include "kernels/cpu/vector/operations.h"
#include "kernels/cpu/vector/rows.h"
#include "kernels/cpu/vector/tile.h"
#include "kernels/cpu/vector/vector_math.h"

#include <assert.h>

enum { KEYS = 96, BAND = 256, MAX_BLOCK = TILE_COLUMNS, BAND_FLOATS = MAX_BLOCK * MAX_HEAD_SIZE };

typedef struct {
    float scores[KEYS * MAX_BLOCK], d_scores[KEYS * MAX_BLOCK];
    DropoutMask mask[BAND / LANES];
    float max[BAND], sum[BAND];
    float log_sum_exp[BAND], expected[BAND]; /* backward_band says what is expected */
    /* Cut up to suit the head's size, so that small heads lie close together. */
    float rest[5 * BAND_FLOATS + 4 * KEYS * MAX_HEAD_SIZE];
} Scratch;
static_assert(sizeof(Scratch) <= CPU_SCRATCH * sizeof(float), "the tiles fit the scratch");

/* Queries of one head of one sequence. Positions count from the sequence's start. */
typedef struct {
    const Attention *op;
    Scratch *s;
    int64_t head, row, length;   /* the sequence's first row, and how many it has */
    int64_t size, out_row;       /* the head's size, and the output's stride */
    int64_t q_at, kv_at, out_at; /* where the head starts in those arrays */
    int64_t first, count, block; /* the queries, which go `block` at a time */
    float scale;
    bool dropout;
    float *q_columns, *d_out_columns; /* [blocks, size, block] */
    float *q, *d_out, *result;        /* [count, size]; the result is out, or d_q */
    float *k, *v, *d_k, *d_v;         /* [KEYS, size] */
} Band;

/* Where a block of the band meets the keys that it can see. */
typedef struct {
    int64_t at, queries; /* within the band */
    int64_t first_key, keys;
} Patch;

/* Large blocks multiply faster, and small ones waste less on the causal diagonal. */
static int64_t block_of(const Attention *op) {
    return op->causal && op->longest < BAND ? 2 * LANES : MAX_BLOCK;
}

static int64_t band_of(const Attention *op) {
    return op->head_size * BAND <= BAND_FLOATS ? BAND : MAX_BLOCK;
}

static Band band_at(const Attention *op, int64_t sequence, int64_t head, int64_t first,
                    float *scratch) {
    const int64_t D = op->head_size, C = op->heads * D, row = op->offsets[sequence];
    const int64_t length = op->offsets[sequence + 1] - row;
    Band b = {
        .op = op,
        .s = (Scratch *)scratch,
        .head = head,
        .row = row,
        .length = length,
        .size = D,
        .out_row = C,
        .q_at = row * op->q_stride + head * D,
        .kv_at = row * op->kv_stride + head / (op->heads / op->kv_heads) * D,
        .out_at = row * C + head * D,
        .first = first,
        .count = min_i64(band_of(op), length - first),
        .block = block_of(op),
        .scale = 1 / sqrtf((float)D),
        .dropout = op->dropout.probability > 0,
    };
    float *next = b.s->rest,
          **of_band[] = {&b.q_columns, &b.q, &b.result, &b.d_out, &b.d_out_columns};
    float **of_tile[] = {&b.k, &b.v, &b.d_k, &b.d_v};
    if (b.count <= 0) return b;
    const int64_t room = divide_up(b.count, MAX_BLOCK) * MAX_BLOCK * D;
    for (int i = 0; i < 5; i++, next += room) *of_band[i] = next;
    for (int i = 0; i < 4; i++, next += KEYS * D) *of_tile[i] = next;
    return b;
}

static int64_t keys_seen(const Band *b) {
    return b->op->causal ? b->first + b->count : b->length;
}

/* It has no keys where all of them lie in the block's future. */
static Patch patch_at(const Band *b, int64_t at, Span keys) {
    const int64_t queries = min_i64(b->block, b->count - at);
    const int64_t end = b->op->causal ? min_i64(keys.end, b->first + at + queries) : keys.end;
    return (Patch){.at = at, .queries = queries, .first_key = keys.first, .keys = end - keys.first};
}

/* to [count, size] = factor x from */
INLINE void copy_rows(const Band *b, float *to, const float *from, int64_t from_row, int64_t count,
                      float factor) {
    const int64_t size = b->size;
    for (int64_t r = 0; r < count; r++) {
        for (int64_t c = 0; r + 8 < count && c < size; c += 16)
            __builtin_prefetch(from + (r + 8) * from_row + c);
        row_copy(to + r * size, factor, from + r * from_row, size);
    }
}

static void load_queries(const Band *b, float *rows, float *columns, const float *from,
                         int64_t from_row, float factor) {
    copy_rows(b, rows, from + b->first * from_row, from_row, b->count, factor);
    for (int64_t at = 0; at < b->count; at += b->block)
        tile_transpose(columns + at * b->size, b->block, rows + at * b->size, b->size,
                       min_i64(b->block, b->count - at), b->size);
}

static void load_band(const Band *b) {
    load_queries(b, b->q, b->q_columns, (const float *)b->op->q + b->q_at, b->op->q_stride,
                 b->scale);
    for (int64_t i = 0; b->dropout && i < b->count; i++) {
        const uint64_t key = dropout_key(&b->op->dropout, b->row + b->first + i, b->head);
        DropoutMask *mask = &b->s->mask[i / LANES];
        if (i % LANES == 0) *mask = dropout_of(&b->op->dropout, key);
        mask->low[i % LANES] = (uint32_t)key;
        mask->high[i % LANES] = (uint32_t)(key >> 32);
    }
}

static void load_keys(const Band *b, Span keys) {
    const int64_t stride = b->op->kv_stride, at = b->kv_at + keys.first * stride;
    copy_rows(b, b->k, (const float *)b->op->k + at, stride, keys.end - keys.first, 1);
    copy_rows(b, b->v, (const float *)b->op->v + at, stride, keys.end - keys.first, 1);
}

/* tile [keys, queries] = rows [keys, size] x columns [size, queries] */
static void fill_tile(const Band *b, Patch p, float *tile, const float *rows,
                      const float *columns) {
    const Tile t = {.rows = p.keys,
                    .columns = divide_up(p.queries, LANES) * LANES,
                    .depth = b->size,
                    .a = rows,
                    .a_row = b->size,
                    .a_step = 1,
                    .b = columns + p.at * b->size,
                    .b_step = b->block,
                    .c = tile,
                    .c_row = b->block};
    tile_multiply(&t);
}

/* result [queries, size] (+)= tile' x rows [keys, size]; the first tile of keys overwrites. */
static void sum_over_keys(const Band *b, Patch p, const float *tile, const float *rows) {
    float *to = b->result + p.at * b->size;
    const Tile t = {.rows = p.queries,
                    .columns = b->size,
                    .depth = p.keys,
                    .a = tile,
                    .a_row = 1,
                    .a_step = b->block,
                    .b = rows,
                    .b_step = b->size,
                    .start = p.first_key > 0 ? to : NULL,
                    .start_row = b->size,
                    .c = to,
                    .c_row = b->size};
    tile_multiply(&t);
}

/* to [keys, size] += tile x rows [queries, size] */
static void sum_over_queries(const Band *b, Patch p, float *to, const float *tile,
                             const float *rows) {
    const Tile t = {.rows = p.keys,
                    .columns = b->size,
                    .depth = p.queries,
                    .a = tile,
                    .a_row = b->block,
                    .a_step = 1,
                    .b = rows + p.at * b->size,
                    .b_step = b->size,
                    .start = to,
                    .start_row = b->size,
                    .c = to,
                    .c_row = b->size};
    tile_multiply(&t);
}

/* Masks the future of the queries from `lane` on, and returns how many keys any of them sees. */
INLINE int64_t mask_future(const Band *b, Patch p, int64_t lane) {
    const int64_t own = b->first + p.at + lane - p.first_key;
    if (!b->op->causal) return p.keys;
    const int64_t seen = own + LANES < 0 ? 0 : min_i64(p.keys, own + LANES);
    for (int64_t key = own < 0 ? 0 : own + 1; key < seen; key++) {
        float *at = b->s->scores + key * b->block + lane;
        vec_store(
            at, vec_select(vec_lanes() >= (int32_t)(key - own), vec_load(at), vec_set(-INFINITY)));
    }
    return seen;
}

INLINE void clear_keys(float *tile, int64_t block, int64_t first, int64_t end) {
    for (int64_t key = first; key < end; key++) vec_store(tile + key * block, vec_set(0));
}

INLINE Vec dropout_of_key(const DropoutMask *mask, int64_t key) {
    return dropout_factors(mask, (VecInt){0} + (int32_t)key);
}

/* Turns scores into weights relative to the new maximum, and scales what came before to match. */
static void softmax_lanes(const Band *b, Patch p, int64_t lane) {
    Scratch *s = b->s;
    const int64_t block = b->block, i = p.at + lane, seen = mask_future(b, p, lane);
    const bool dropout = b->dropout, first_tile = p.first_key == 0;
    const DropoutMask mask = dropout ? s->mask[i / LANES] : (DropoutMask){0};
    const Vec before = first_tile ? vec_set(-INFINITY) : vec_load(s->max + i);
    float *tile = s->scores + lane;

    Vec max = before, other = before, sum = {0};
    for (int64_t key = 0; key < seen; key += 2) {
        max = vec_max(max, vec_load(tile + key * block));
        other = vec_max(other, vec_load(tile + min_i64(key + 1, seen - 1) * block));
    }
    max = vec_max(max, other);
    for (int64_t key = 0; key < seen; key++) {
        const Vec weights = vec_exp(vec_load(tile + key * block) - max);
        sum += weights;
        vec_store(tile + key * block,
                  dropout ? weights * dropout_of_key(&mask, p.first_key + key) : weights);
    }
    clear_keys(tile, block, seen, p.keys);
    vec_store(s->max + i, max);
    if (!first_tile) {
        const Vec rescale = vec_exp(before - max);
        sum = vec_fma(vec_load(s->sum + i), rescale, sum);
        for (int64_t q = 0; q < min_i64(LANES, p.queries - lane); q++)
            if (rescale[q] != 1) row_scale(b->result + (i + q) * b->size, rescale[q], b->size);
    }
    vec_store(s->sum + i, sum);
}

static void forward_band(const void *argument, Chunk chunk) {
    const Attention *op = argument;
    const int64_t bands = divide_up(op->longest, band_of(op)), pair = chunk.index / bands;
    const Band b = band_at(op, pair / op->heads, pair % op->heads,
                           chunk.index % bands * band_of(op), chunk.scratch);
    if (b.count <= 0) return;

    load_band(&b);
    for (int64_t t = 0; t * KEYS < keys_seen(&b); t++) {
        const Span keys = span_of(t, KEYS, keys_seen(&b));
        load_keys(&b, keys);
        for (int64_t at = 0; at < b.count; at += b.block) {
            const Patch p = patch_at(&b, at, keys);
            if (p.keys <= 0) continue;
            fill_tile(&b, p, b.s->scores, b.k, b.q_columns);
            for (int64_t lane = 0; lane < p.queries; lane += LANES) softmax_lanes(&b, p, lane);
            sum_over_keys(&b, p, b.s->scores, b.v);
        }
    }
    float *out = (float *)op->out + b.out_at + b.first * b.out_row;
    float *log_sum_exp = op->log_sum_exp + b.head * op->rows + b.row + b.first;
    for (int64_t i = 0; i < b.count; i++)
        row_copy(out + i * b.out_row, 1 / b.s->sum[i], b.result + i * b.size, b.size);
    for (int64_t i = 0; i < b.count; i++) log_sum_exp[i] = b.s->max[i] + logf(b.s->sum[i]);
}

void ISA(attention_forward)(Device *device, const Attention *op) {
    cpu_run(device, op->sequences * op->heads * divide_up(op->longest, band_of(op)), 1,
            forward_band, op);
}

/* Turns scores into weights, and the weights' gradients into those of the scores. */
static void softmax_lanes_backward(const Band *b, Patch p, int64_t lane) {
    Scratch *s = b->s;
    const int64_t block = b->block, i = p.at + lane, seen = mask_future(b, p, lane);
    const bool dropout = b->dropout;
    const DropoutMask mask = dropout ? s->mask[i / LANES] : (DropoutMask){0};
    const Vec log_sum_exp = vec_get(s->log_sum_exp + i, b->count - i);
    const Vec expected = vec_get(s->expected + i, b->count - i);
    float *scores = s->scores + lane, *d_scores = s->d_scores + lane;
    for (int64_t key = 0, at = 0; key < seen; key++, at += block) {
        const Vec weights = vec_exp(vec_load(scores + at) - log_sum_exp);
        const Vec dropped = dropout ? weights * dropout_of_key(&mask, p.first_key + key) : weights;
        vec_store(scores + at, dropped);
        vec_store(d_scores + at, dropped * vec_load(d_scores + at) - weights * expected);
    }
    clear_keys(scores, block, seen, p.keys);
    clear_keys(d_scores, block, seen, p.keys);
}

/* Adds a tile's gradients to those of earlier heads and bands, where any of them saw the key. */
static void store_key_gradients(const Band *b, float *d_rows, const float *tile, Span keys) {
    const Attention *op = b->op;
    const bool later_head = b->head % (op->heads / op->kv_heads) > 0;
    for (int64_t key = keys.first; key < keys.end; key++, tile += b->size)
        row_put(d_rows + b->kv_at + key * op->kv_stride, tile, b->size,
                later_head || (b->first > 0 && (!op->causal || key < b->first)));
}

static void backward_band(const AttentionBackward *op, const Band *b) {
    const Attention *f = b->op;
    Scratch *s = b->s;
    const float *out = (const float *)f->out + b->out_at + b->first * b->out_row;
    float *d_q = (float *)op->d_q + b->q_at;

    load_band(b);
    load_queries(b, b->d_out, b->d_out_columns, (const float *)op->d_out + b->out_at, b->out_row,
                 1);
    row_copy(s->log_sum_exp, 1, f->log_sum_exp + b->head * f->rows + b->row + b->first, b->count);
    /* The mean gradient of a query's weights, under those weights, equals out . d_out. */
    for (int64_t i = 0; i < b->count; i++)
        s->expected[i] = row_dot(out + i * b->out_row, b->d_out + i * b->size, b->size);

    for (int64_t t = 0; t * KEYS < keys_seen(b); t++) {
        const Span keys = span_of(t, KEYS, keys_seen(b));
        load_keys(b, keys);
        memset(b->d_k, 0, (size_t)((keys.end - keys.first) * b->size) * sizeof(float));
        memset(b->d_v, 0, (size_t)((keys.end - keys.first) * b->size) * sizeof(float));
        for (int64_t at = 0; at < b->count; at += b->block) {
            const Patch p = patch_at(b, at, keys);
            if (p.keys <= 0) continue;
            fill_tile(b, p, s->scores, b->k, b->q_columns);
            fill_tile(b, p, s->d_scores, b->v, b->d_out_columns);
            for (int64_t lane = 0; lane < p.queries; lane += LANES)
                softmax_lanes_backward(b, p, lane);
            sum_over_queries(b, p, b->d_v, s->scores, b->d_out);
            sum_over_queries(b, p, b->d_k, s->d_scores, b->q);
            sum_over_keys(b, p, s->d_scores, b->k);
        }
        store_key_gradients(b, op->d_k, b->d_k, keys);
        store_key_gradients(b, op->d_v, b->d_v, keys);
    }
    for (int64_t i = 0; i < b->count; i++)
        row_copy(d_q + (b->first + i) * f->q_stride, b->scale, b->result + i * b->size, b->size);
}

/* Every band of every head that shares them adds to the same keys and values, so one task takes
 * them in order. */
static void backward_kv_head(const void *argument, Chunk chunk) {
    const AttentionBackward *op = argument;
    const Attention *f = &op->forward;
    const int64_t sequence = chunk.index / f->kv_heads, sharing = f->heads / f->kv_heads;

    for (int64_t i = 0; i < sharing; i++)
        for (int64_t first = 0;; first += band_of(f)) {
            const Band b =
                band_at(f, sequence, chunk.index % f->kv_heads * sharing + i, first, chunk.scratch);
            if (b.count <= 0) break;
            backward_band(op, &b);
        }
}

void ISA(attention_backward)(Device *device, const AttentionBackward *op) {
    cpu_run(device, op->forward.sequences * op->forward.kv_heads, 1, backward_kv_head, op);
}
