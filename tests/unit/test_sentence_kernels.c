/* The operations on sentence embeddings, against values worked out by hand, finite differences and
 * sorting. test_kernels.c compares the back ends with one another. */
#include "kernels/check/case_kinds.h"
#include "kernels/check/check.h"
#include "kernels/device.h"
#include "kernels/dropout.h"
#include "kernels/reference/reference.h"
#include "tests/unit/unit.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void assert_near(double found, double expected, double tolerance) {
    if (!(fabs(found - expected) <= tolerance)) fail_msg("%.7g is not %.7g", found, expected);
}

static void fill(float *values, int count, uint64_t seed) {
    for (int i = 0; i < count; i++)
        values[i] = (float)(splitmix64(seed * 100000 + (uint64_t)i) >> 40) * 0x1p-23F - 1;
}

TEST(each_pooling_mode_leaves_out_the_skipped_rows_but_never_the_last) {
    const float in[] = {9, 1, 7, 7, 3, 5, 6};
    const float pooled[POOLING_MODES] = {1, 7, 4.5F, 9, (2 + 21 + 28 + 15) / 14.0F, 3};
    const float gradients[POOLING_MODES][4] = {
        {1, 0, 0, 0},
        {0, 1, 0, 0},
        {0.25F, 0.25F, 0.25F, 0.25F},
        {0.5F, 0.5F, 0.5F, 0.5F},
        {2 / 14.0F, 3 / 14.0F, 4 / 14.0F, 5 / 14.0F},
        {0, 0, 0, 1},
    };
    for (int mode = 0; mode < POOLING_MODES; mode++) {
        float out[2], d_in[7] = {0};
        const PoolRows op = {.sequences = 2,
                             .width = 1,
                             .mode = (PoolingMode)mode,
                             .offsets = (int32_t[]){0, 5, 7},
                             .skips = (int32_t[]){1, 2},
                             .in = in,
                             .out = out};
        reference_pool_forward(&op);
        reference_pool_backward(
            &(PoolRowsBackward){.forward = op, .d_out = (float[]){1, 1}, .d_in = d_in});
        assert_near(out[0], pooled[mode], 1e-6);
        for (int r = 0; r < 4; r++) assert_near(d_in[1 + r], gradients[mode][r], 1e-6);
        assert_true(out[1] == 6 && d_in[0] == 0 && d_in[5] == 0 && d_in[6] == 1);
    }
}

/* Compares a gradient with central differences of `loss`, which reads the values. */
static void assert_gradient(double (*loss)(void), float *values, const float *gradient, int count) {
    for (int i = 0; i < count; i++) {
        const float value = values[i], step = 0x1p-8F;
        values[i] = value + step;
        const double above = loss();
        values[i] = value - step;
        const double below = loss();
        values[i] = value;
        assert_near(gradient[i], (above - below) / (2 * step), 1e-3 * (1 + fabsf(gradient[i])));
    }
}

enum { ROWS = 4, WIDTH = 5, COUNT = ROWS * WIDTH };

/* An activation, unit length and the squared error, as a student's head has them. */
static struct {
    Pointwise function;
    float in[COUNT], targets[COUNT], d[COUNT];
} head;

static double head_loss(void) {
    float activated[COUNT], units[COUNT], losses[ROWS];
    reference_activate_forward(&(ActivateForward){
        .count = COUNT, .function = head.function, .in = head.in, .out = activated});
    reference_unit_forward(
        &(UnitForward){.rows = ROWS, .width = WIDTH, .in = activated, .out = units});
    reference_squared_error(&(SquaredError){.rows = ROWS,
                                            .target_rows = 2,
                                            .width = WIDTH,
                                            .weight = 0.5F,
                                            .state = &(StepState){.loss_scale = 8},
                                            .values = units,
                                            .targets = head.targets,
                                            .d_values = head.d,
                                            .losses = losses});
    reference_unit_backward(
        &(UnitBackward){.rows = ROWS, .width = WIDTH, .in = activated, .d_values = head.d});
    reference_activate_backward(&(ActivateBackward){
        .count = COUNT, .function = head.function, .in = head.in, .d_values = head.d});
    return 4 * ((double)losses[0] + losses[1] + losses[2] + losses[3]);
}

TEST(activations_have_torchs_values_and_a_head_has_the_gradient_of_its_loss) {
    const double at_minus_one[] = {-0.7615942, 0, -0.1586553, 0.2689414, -0.2689414};
    fill(head.in, COUNT, 1);
    fill(head.targets, COUNT, 2);
    for (int function = POINTWISE_TANH; function <= POINTWISE_SILU; function++) {
        head.function = (Pointwise)function;
        float value, gradient[COUNT];
        reference_activate_forward(&(ActivateForward){
            .count = 1, .function = head.function, .in = &(float){-1}, .out = &value});
        assert_near(value, at_minus_one[function], 1e-6);
        head_loss();
        memcpy(gradient, head.d, sizeof gradient);
        assert_gradient(head_loss, head.in, gradient, COUNT);
    }
}

/* Two micro-batches of two pairs. Pairs 0 and 3 have the same target, pair 1 has no hard negative,
 * and that of pair 2 is the target of pair 1. */
static const SentenceTag tags[2][3][2] = {
    {{{1, 11}, {2, 12}}, {{11, 1}, {12, 2}}, {{21, 21}, {0, 0}}},
    {{{3, 13}, {4, 11}}, {{13, 3}, {11, 4}}, {{12, 12}, {24, 24}}},
};

static struct {
    float embeddings[2][3][2][WIDTH], inverse_lengths[2][3][2];
    float log_sum_exp[2][2][2], losses[2][2][2];
} step;

static const Contrastive contrastive = {.batches = 2,
                                        .columns = 3,
                                        .batch = 2,
                                        .width = WIDTH - 1,
                                        .stride = WIDTH,
                                        .end = 2,
                                        .scale = 3,
                                        .margin = 0.25F,
                                        .embeddings = step.embeddings,
                                        .tags = &tags[0][0][0],
                                        .inverse_lengths = &step.inverse_lengths[0][0][0],
                                        .log_sum_exp = &step.log_sum_exp[0][0][0],
                                        .losses = &step.losses[0][0][0]};

static double contrastive_loss(void) {
    reference_contrastive_forward(&contrastive);
    double sum = 0;
    for (int i = 0; i < 8; i++) sum += contrastive.losses[i];
    return sum;
}

TEST(repeated_and_absent_sentences_are_no_negatives) {
    for (int i = 0; i < 12; i++) {
        float *row = step.embeddings[i / 6][i / 2 % 3][i % 2];
        for (int c = 0; c < WIDTH; c++) row[c] = c < contrastive.width ? (float)(i + 1) : NAN;
    }
    contrastive_loss();
    /* Every cosine is 1, so a loss tells how many negatives there were. */
    const int negatives[8] = {5, 5, 2, 3, 6, 5, 3, 2};
    for (int i = 0; i < 8; i++)
        assert_near(contrastive.losses[i], log(1 + negatives[i] * exp(3 * 0.25)), 1e-6);
}

TEST(the_contrastive_gradient_is_that_of_all_choosers_losses) {
    enum { VALUES = sizeof step.embeddings / sizeof(float) };
    float *values = (float *)&step.embeddings, gradient[VALUES] = {0};
    fill(values, VALUES, 3);
    contrastive_loss();
    reference_contrastive_backward(&(ContrastiveBackward){.forward = contrastive,
                                                          .weight = 0.25F,
                                                          .state = &(StepState){.loss_scale = 4},
                                                          .d_embeddings = gradient});
    assert_gradient(contrastive_loss, values, gradient, VALUES);
}

static int by_nearness(const void *left, const void *right) {
    const Neighbour *a = left, *b = right;
    if (a->cosine != b->cosine) return a->cosine > b->cosine ? -1 : 1;
    return a->row - b->row;
}

enum { SIDE = 90, K = 7 };

static void assert_sorted_list(const Neighbour *list, const float *cosines, int64_t stride,
                               int first) {
    Neighbour all[SIDE];
    for (int i = 0; i < SIDE; i++) {
        const float cosine = cosines[i * stride];
        all[i] = isnan(cosine) ? (Neighbour){.cosine = -INFINITY, .row = -1}
                               : (Neighbour){.cosine = cosine, .row = first + i};
    }
    qsort(all, SIDE, sizeof *all, by_nearness);
    assert_memory_equal(list, all, K * sizeof *all);
}

TEST(lists_of_neighbours_are_what_sorting_gives) {
    static float cosines[SIDE * SIDE];
    fill(cosines, SIDE * SIDE, 4);
    for (int i = 0; i < SIDE * SIDE; i++)
        cosines[i] = i < SIDE - 3 || i % 11 == 0 ? NAN : floorf(cosines[i] * 16) / 16;
    Neighbour lists[2][SIDE][K];
    for (int i = 0; i < 2 * SIDE * K; i++)
        lists[i % 2][i / 2 % SIDE][i / 2 / SIDE] = (Neighbour){.cosine = -INFINITY, .row = -1};
    reference_keep_nearest(&(KeepNearest){.rows = SIDE,
                                          .columns = SIDE,
                                          .first_row = 1000,
                                          .first_column = 2000,
                                          .row_k = K,
                                          .column_k = K,
                                          .cosines = cosines,
                                          .of_rows = (Neighbour *)&lists[0],
                                          .of_columns = (Neighbour *)&lists[1]});
    for (int64_t i = 0; i < SIDE; i++) {
        assert_sorted_list(lists[0][i], cosines + i * SIDE, 1, 2000);
        assert_sorted_list(lists[1][i], cosines + i, SIDE, 1000);
    }
}

TEST(the_cpu_takes_a_very_wide_tile_in_parts) {
    const char *why = NULL;
    Device *cpu = device_open(&(DeviceRequest){.name = "cpu", .threads = 3}, &why);
    const Case wide = {.name = "wide", .run = case_nearest, .sizes = {35, 16421, 3}};
    const CheckResult result = check_against(cpu, &wide, reference_device());
    if (!result.passed) fail_msg("%s", result.text);
    device_close(cpu);
}

static float weight_after(int64_t updates, int64_t missed) {
    float weight = 1, first = 0.5F, second = 0.25F;
    const StepState state = {.gradient_factor = 1, .updates = updates, .lr.adamw = 0.1};
    reference_adamw(&(AdamW){.count = 1,
                             .beta1 = 0.9,
                             .beta2 = 0.99,
                             .missed = missed,
                             .state = &state,
                             .gradients = &(float){2},
                             .weights = &weight,
                             .first_moments = &first,
                             .second_moments = &second});
    return weight;
}

TEST(adamw_counts_only_the_updates_since_the_weights_thawed) {
    assert_true(weight_after(7, 5) == weight_after(2, 0));
    assert_true(weight_after(7, 5) != weight_after(7, 0));
    assert_true(weight_after(3, 5) == weight_after(1, 0));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_pooling_mode_leaves_out_the_skipped_rows_but_never_the_last),
        cmocka_unit_test(activations_have_torchs_values_and_a_head_has_the_gradient_of_its_loss),
        cmocka_unit_test(repeated_and_absent_sentences_are_no_negatives),
        cmocka_unit_test(the_contrastive_gradient_is_that_of_all_choosers_losses),
        cmocka_unit_test(lists_of_neighbours_are_what_sorting_gives),
        cmocka_unit_test(the_cpu_takes_a_very_wide_tile_in_parts),
        cmocka_unit_test(adamw_counts_only_the_updates_since_the_weights_thawed),
    };
    return cmocka_run_group_tests_name("sentence kernels", tests, NULL, NULL);
}
