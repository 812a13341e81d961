#include "kernels/check/check.h"
#include "kernels/clip_and_scale.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/pool.h"
#include "kernels/device.h"
#include "kernels/dropout.h"
#include "kernels/muon.h"
#include "tests/unit/unit.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static Device *open_cpu(const char *isa, int threads) {
    const char *why = NULL;
    Device *device =
        device_open(&(DeviceRequest){.name = "cpu", .threads = threads, .isa = isa}, &why);
    assert_non_null(device);
    return device;
}

TEST(every_instruction_set_matches_the_reference_with_equal_bits_at_any_thread_count) {
    for (int i = 0; cpu_isa(i); i++) {
        Device *devices[] = {open_cpu(cpu_isa(i), 1), open_cpu(cpu_isa(i), 3),
                             open_cpu(cpu_isa(i), 8)};
        double worst = 0;
        for (int c = 0; c < check_count(); c++) {
            CheckResult result = check_run(devices[0], c);
            if (!result.passed) fail_msg("%s: %s", cpu_isa(i), result.text);
            for (int d = 1; d < 3; d++)
                if (check_digest(devices[d], c) != result.digest)
                    fail_msg("%s, %d threads: other bits in %s", cpu_isa(i), devices[d]->threads,
                             result.text);
            worst = fmax(worst, result.error);
        }
        print_message("%s: %d cases, worst error %.1e\n", cpu_isa(i), check_count(), worst);
        for (int d = 0; d < 3; d++) device_close(devices[d]);
    }
}

/* Adds a singular value, whose vectors are the k-th of the orthonormal cosine bases. */
static void add_singular_value(float *matrix, int rows, int columns, int k, double value) {
    const double scale = 2 * value / sqrt(rows * columns);
    for (int i = 0; i < rows; i++) {
        const double left = scale * cos(M_PI * (i + 0.5) * k / rows);
        for (int j = 0; j < columns; j++)
            matrix[i * columns + j] += (float)(left * cos(M_PI * (j + 0.5) * k / columns));
    }
}

/* Relative to the exact step, for a gradient whose singular values fall as 1 / k^2. It has a copy
 * in the same batch, which must get the same step. */
static double muon_error(Device *device, int rows, int columns, int rank) {
    const int64_t count = (int64_t)rows * columns;
    float *gradient = calloc((size_t)(6 * count + muon_scratch(rows, columns)), sizeof(float));
    assert_non_null(gradient);
    float *exact = gradient + count, *weights = exact + count, *momenta = weights + 2 * count;
    double squares = 0, error = 0, size = 0;
    for (int k = 1; k <= rank; k++) squares += pow(k, -4);
    for (int k = 1; k <= rank; k++) {
        double value = pow(k, -2) / sqrt(squares);
        add_singular_value(gradient, rows, columns, k, value);
        for (int round = 0; round < MUON_ROUNDS; round++)
            value *= MUON_A + MUON_B * pow(value, 2) + MUON_C * pow(value, 4);
        add_singular_value(exact, rows, columns, k, -value);
    }
    const StepState step = {.gradient_factor = 1, .lr.muon = 1};
    Muon op = {.rows = rows,
               .columns = columns,
               .count = 2,
               .state = &step,
               .scratch = momenta + 2 * count};
    for (int i = 0; i < op.count; i++)
        op.matrices[i] = (MuonMatrix){.lr_factor = 1,
                                      .gradients = gradient,
                                      .weights = weights + i * count,
                                      .momenta = momenta + i * count};
    device->ops->muon(device, &op);
    assert_memory_equal(weights, weights + count, (size_t)count * sizeof(float));
    for (int64_t i = 0; i < count; i++) {
        error += pow(weights[i] - exact[i], 2);
        size += pow(exact[i], 2);
    }
    free(gradient);
    return sqrt(error / size);
}

static void check_muon(const char *isa, int rows, int columns, int rank) {
    Device *one = open_cpu(isa, 1), *two = open_cpu(isa, 2);
    const double error = muon_error(one, rows, columns, rank);
    print_message("%s: %d x %d of rank %d: %.1e\n", one->name, rows, columns, rank, error);
    assert_true(error < 1e-3);
    assert_true(muon_error(two, rows, columns, rank) == error);
    device_close(one);
    device_close(two);
}

/* Real gradients are close to a low rank, where the iteration magnifies rounding most. */
TEST(muon_is_accurate_on_a_low_rank) {
    for (int i = 0; cpu_isa(i); i++) {
        check_muon(cpu_isa(i), 64, 256, 1);
        check_muon(cpu_isa(i), 256, 64, 1);
        check_muon(cpu_isa(i), 384, 128, 6);
        check_muon(cpu_isa(i), 197, 401, 1);
        check_muon(cpu_isa(i), 12, 11008, 11); /* as long as one of LoRA's */
    }
    /* Too long for a thread's scratch; and a thread's share has several blocks of columns. */
    check_muon(NULL, 130, 2100, 1);
    check_muon(NULL, 777, 777, 1);
}

static const Ops *correct_ops;

static void overrun(Device *device, const EmbedForward *op) {
    correct_ops->embed_forward(device, op);
    ((float *)op->out)[op->rows * op->width] = 0;
}

static void forget_the_last_row(Device *device, const EmbedForward *op) {
    EmbedForward shorter = *op;
    shorter.rows--;
    correct_ops->embed_forward(device, &shorter);
}

static void slightly_wrong(Device *device, const EmbedForward *op) {
    correct_ops->embed_forward(device, op);
    ((float *)op->out)[op->width] += 1e-3F;
}

TEST(the_harness_catches_planted_faults) {
    void (*const faults[])(Device *, const EmbedForward *) = {overrun, forget_the_last_row,
                                                              slightly_wrong};
    Device *device = open_cpu(NULL, 1);
    correct_ops = device->ops;
    assert_true(check_run(device, 1).passed);
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) {
        Ops faulty = *correct_ops;
        faulty.embed_forward = faults[i];
        device->ops = &faulty;
        assert_false(check_run(device, 1).passed);
        device->ops = correct_ops;
    }
    device_close(device);
}

enum { ROWS = 7, HEADS = 6, SIZE = 4, WIDTH = HEADS * SIZE };

typedef struct {
    float q[ROWS][WIDTH], k[ROWS][WIDTH], v[ROWS][WIDTH], d_out[ROWS][WIDTH];
    float out[ROWS][WIDTH], d_q[ROWS][WIDTH], d_k[ROWS][WIDTH], d_v[ROWS][WIDTH];
} Heads;

static float any_value(int tensor, int row, int column) {
    return sinf((float)(tensor * 1000 + row * 37 + column * column));
}

/* Head h of k and v holds the values of head h / repeats, as torch.repeat_interleave leaves them.
 */
static void attend(Heads *h, int64_t kv_heads, int repeats) {
    const char *why = NULL;
    Device *device = device_open(&(DeviceRequest){.name = "reference"}, &why);
    float log_sum_exp[HEADS][ROWS];
    for (int r = 0; r < ROWS; r++)
        for (int c = 0; c < WIDTH; c++) {
            h->q[r][c] = any_value(0, r, c);
            h->k[r][c] = any_value(1, r, c / SIZE / repeats * SIZE + c % SIZE);
            h->v[r][c] = any_value(2, r, c / SIZE / repeats * SIZE + c % SIZE);
            h->d_out[r][c] = any_value(3, r, c);
        }
    const Attention op = {.rows = ROWS,
                          .sequences = 2,
                          .longest = 4,
                          .heads = HEADS,
                          .kv_heads = kv_heads,
                          .head_size = SIZE,
                          .offsets = (int32_t[]){0, 3, ROWS},
                          .causal = true,
                          .q = h->q,
                          .k = h->k,
                          .v = h->v,
                          .q_stride = WIDTH,
                          .kv_stride = WIDTH,
                          .out = h->out,
                          .log_sum_exp = log_sum_exp[0]};
    device->ops->attention_forward(device, &op);
    device->ops->attention_backward(
        device, &(AttentionBackward){
                    .forward = op, .d_out = h->d_out, .d_q = h->d_q, .d_k = h->d_k, .d_v = h->d_v});
    device_close(device);
}

TEST(shared_key_value_heads_act_as_repeated_ones) {
    static Heads shared, repeated;
    attend(&shared, 2, 1);
    attend(&repeated, HEADS, 3);
    assert_memory_equal(shared.out, repeated.out, sizeof shared.out);
    assert_memory_equal(shared.d_q, repeated.d_q, sizeof shared.d_q);
    for (int r = 0; r < ROWS; r++)
        for (int c = 0; c < 2 * SIZE; c++) {
            float d_k = 0, d_v = 0;
            for (int i = 0; i < 3; i++) {
                d_k += repeated.d_k[r][(c / SIZE * 3 + i) * SIZE + c % SIZE];
                d_v += repeated.d_v[r][(c / SIZE * 3 + i) * SIZE + c % SIZE];
            }
            assert_true(fabsf(shared.d_k[r][c] - d_k) < 1e-5F &&
                        fabsf(shared.d_v[r][c] - d_v) < 1e-5F);
        }
}

TEST(a_row_with_a_negative_target_has_no_loss_and_no_gradient_whatever_its_logits) {
    const char *const names[] = {"reference", "cpu"}, *why = NULL;
    for (int i = 0; i < 2; i++) {
        Device *device = device_open(&(DeviceRequest){.name = names[i]}, &why);
        float logits[2][3] = {{NAN, INFINITY, 7}, {1, 1, 7}}, losses[2] = {7, 7};
        CrossEntropy op = {.rows = 2,
                           .classes = 2,
                           .stride = 3,
                           .targets = (int32_t[]){-100, 1},
                           .weight = 1,
                           .logits = logits,
                           .losses = losses};
        device->ops->cross_entropy(device, &op);
        assert_true(losses[0] == 0 && losses[1] == (float)M_LN2 && isnan(logits[0][0]));

        op.state = &(StepState){.loss_scale = 2};
        device->ops->cross_entropy(device, &op);
        assert_true(losses[0] == 0 && losses[1] == (float)M_LN2);
        const float gradient[2][3] = {{0, 0, 0}, {1, -1, 0}};
        assert_memory_equal(logits, gradient, sizeof gradient);
        device_close(device);
    }
}

TEST(dropout_drops_its_share_independently_across_columns_rows_sites_and_heads) {
    enum { N = 600 };
    static uint64_t keys[N + 1];
    for (uint64_t i = 0; i <= N; i++) keys[i] = i;
    Dropout site = {.probability = 0.25F, .site = 1, .keys = keys},
            next_site = {.probability = 0.25F, .site = 2, .keys = keys};
    double dropped = 0, both[4] = {0};
    for (int r = 0; r < N; r++)
        for (int c = 0; c < N; c++) {
            if (dropout_factor(&site, r, 0, c) != 0) continue;
            dropped++;
            both[0] += dropout_factor(&site, r, 0, c + 1) == 0;
            both[1] += dropout_factor(&site, r + 1, 0, c) == 0;
            both[2] += dropout_factor(&site, r, 1, c) == 0;
            both[3] += dropout_factor(&next_site, r, 0, c) == 0;
        }
    /* Four standard deviations. */
    assert_true(fabs(dropped / (N * N) - 0.25) < 0.003);
    for (int i = 0; i < 4; i++) assert_true(fabs(both[i] / dropped - 0.25) < 0.006);
}

static StepState decide(StepState state, double loss, double squares) {
    state.loss_sum = loss;
    decide_clip_and_scale(&(ClipAndScale){.clip = 1, .state = &state, .dynamic_scale = true},
                          squares);
    return state;
}

TEST(the_loss_scale_halves_on_overflow_and_doubles_after_a_quiet_stretch) {
    StepState s = decide((StepState){.loss_scale = 8, .growth_tracker = 7}, 1, INFINITY);
    assert_true(s.skipped && s.overflowed && s.loss_scale == 4 && s.updates == 0);
    for (int i = 1; i < GROWTH_INTERVAL; i++) s = decide(s, 1, 64);
    /* A scaled norm of 8 is 2 unscaled, which clipping halves. */
    assert_true(s.loss_scale == 4 && s.gradient_norm == 2 &&
                fabsf(s.gradient_factor - 0.125F) < 1e-6F);
    s = decide(s, 1, 64);
    assert_true(s.loss_scale == 8 && s.gradient_norm == 2 && s.updates == GROWTH_INTERVAL);
    s = decide(s, NAN, NAN);
    assert_true(s.skipped && !s.overflowed && s.loss_scale == 8);
    s = decide((StepState){.loss_scale = 1}, 1, INFINITY);
    assert_true(s.skipped && !s.overflowed && s.loss_scale == 1);
}

static uint64_t checksum_of(Device *device, const uint32_t *words, size_t count, uint64_t total) {
    device->ops->checksum(device,
                          &(Checksum){.bytes = 4 * count, .memory = words, .total = &total});
    return total;
}

TEST(a_checksum_depends_on_every_bit_its_position_the_length_and_what_came_before) {
    enum { WORDS = 7, BITS = 32 * WORDS };
    _Alignas(256) uint32_t words[WORDS] = {0};
    Device *device = open_cpu(NULL, 1);
    uint64_t hashes[BITS + WORDS + 2], *end = hashes;
    for (size_t count = 0; count <= WORDS; count++) *end++ = checksum_of(device, words, count, 0);
    *end++ = checksum_of(device, words, WORDS, 1);
    for (int bit = 0; bit < BITS; bit++) {
        words[bit / 32] = 1U << bit % 32;
        *end++ = checksum_of(device, words, WORDS, 0);
        words[bit / 32] = 0;
    }
    for (const uint64_t *a = hashes; a < end; a++)
        for (const uint64_t *b = hashes; b < a; b++) assert_int_not_equal(*a, *b);
    device_close(device);
}

static void count_visit(const void *argument, Chunk chunk) {
    int *const *visits = argument;
    chunk.scratch[0] = 1;
    for (int64_t i = chunk.first; i < chunk.end; i++) (*visits)[i] += (int)chunk.scratch[0];
}

TEST(the_pool_runs_each_item_once_and_has_finished_when_it_returns) {
    Pool *pool = pool_create(5, 16);
    assert_non_null(pool);
    for (int round = 0; round < 20000; round++) {
        int storage[40] = {0}, *visits = storage, count = round % 40;
        pool_run(pool, count, 1 + round % 3, count_visit, &visits);
        for (int i = 0; i < 40; i++) assert_int_equal(visits[i], i < count);
    }
    pool_destroy(pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(
            every_instruction_set_matches_the_reference_with_equal_bits_at_any_thread_count),
        cmocka_unit_test(muon_is_accurate_on_a_low_rank),
        cmocka_unit_test(the_loss_scale_halves_on_overflow_and_doubles_after_a_quiet_stretch),
        cmocka_unit_test(the_harness_catches_planted_faults),
        cmocka_unit_test(shared_key_value_heads_act_as_repeated_ones),
        cmocka_unit_test(
            a_row_with_a_negative_target_has_no_loss_and_no_gradient_whatever_its_logits),
        cmocka_unit_test(dropout_drops_its_share_independently_across_columns_rows_sites_and_heads),
        cmocka_unit_test(
            a_checksum_depends_on_every_bit_its_position_the_length_and_what_came_before),
        cmocka_unit_test(the_pool_runs_each_item_once_and_has_finished_when_it_returns),
    };
    return cmocka_run_group_tests_name("kernels", tests, NULL, NULL);
}
