/* The model's passes against each other: backward against forward, cached against whole. */
#include "common/base/random.h"
#include "common/models/model.h"
#include "kernels/device.h"
#include "tests/unit/unit.h"

#include <math.h>
#include <string.h>

enum { LONGEST = 23, VOCAB = 13 };
static const int32_t tokens[LONGEST + 1] = {3, 1, 4, 1, 5, 9, 2, 6, 5, 3,  5, 8,
                                            9, 7, 9, 3, 2, 3, 8, 4, 6, 12, 0, 11};

static void open_model(Instance *model, const char *name) {
    const GptShape shape = {2,    2,   10,  17, VOCAB, LONGEST, ACTIVATION_GELU_TANH,
                            1e-5, 0.1, 0.2, 0.3};
    const Purpose purpose = {
        .train_sequences = 2, .score = true, .seq_len = LONGEST, .generate = true};
    const char *why = NULL;
    Error error;
    Device *device = device_open(&(DeviceRequest){.name = name, .threads = 2}, &why);
    assert_true(
        instance_create(model, device, &(Shape){FAMILY_GPT, .gpt = shape}, &purpose, &error));
    const Layout *layout = &model->gpt.layout;
    for (const Tensor *t = layout->tensors; t < layout->tensors + layout->count; t++)
        for (int64_t i = t->offset; i < t->offset + t->count; i++)
            model->gpt.parameters.weights[i] =
                t->mean + (float)random_unit(random_at(1, (uint64_t)i)) - 0.5F;
    model->state->loss_scale = 1;
}

static void close_model(Instance *model) {
    Device *device = model->gpt.parameters.device;
    instance_destroy(model);
    device_close(device);
}

/* Of two sequences of unequal length, with dropout. */
static double training_loss(Instance *model) {
    batch_clear(&model->train.batch);
    batch_add(&model->train.batch, tokens, tokens + 1, LONGEST, 0, 11);
    batch_add(&model->train.batch, tokens + 4, tokens + 5, 5, 0, 12);
    model->state->loss_sum = 0;
    batch_send(&model->train.batch);
    gpt_forward(&model->gpt, &model->train);
    gpt_backward(&model->gpt, &model->train, 1.0 / (LONGEST + 5), model->state);
    return model->state->loss_sum;
}

/* The loss after moving a tensor along a direction. */
static double loss_along(Instance *model, const Tensor *t, const float *direction,
                         double distance) {
    float *weights = weights_of(&model->gpt.parameters, t), saved[512];
    memcpy(saved, weights, (size_t)t->count * sizeof *saved);
    for (int64_t i = 0; i < t->count; i++) weights[i] += (float)(distance * direction[i]);
    double loss = training_loss(model);
    memcpy(weights, saved, (size_t)t->count * sizeof *saved);
    return loss;
}

TEST(each_gradient_with_dropout_on_matches_finite_differences) {
    Instance analytic, numeric;
    open_model(&analytic, "cpu");
    open_model(&numeric, "reference");
    training_loss(&analytic);
    const Layout *layout = &analytic.gpt.layout;
    for (const Tensor *t = layout->tensors; t < layout->tensors + layout->count; t++) {
        const float *gradient = gradients_of(&analytic.gpt.parameters, t);
        double squares = 0, step = 0.005;
        for (int64_t i = 0; i < t->count; i++) squares += (double)gradient[i] * gradient[i];
        double norm = sqrt(squares);
        double slope = (loss_along(&numeric, t, gradient, step / norm) -
                        loss_along(&numeric, t, gradient, -step / norm)) /
                       (2 * step);
        if (!(fabs(slope / norm - 1) < 2e-3)) fail_msg("%s: %g, against %g", t->name, norm, slope);
    }
    close_model(&analytic);
    close_model(&numeric);
}

TEST(a_steps_first_pass_writes_every_gradient_and_later_ones_add) {
    Instance fresh, used;
    open_model(&fresh, "cpu");
    open_model(&used, "cpu");
    const Layout *layout = fresh.layout;
    for (const Tensor *t = layout->tensors; t < layout->tensors + layout->count; t++)
        memset(gradients_of(used.parameters, t), 0xff, (size_t)t->count * sizeof(float));
    training_loss(&fresh);
    training_loss(&used);
    const float *once = fresh.parameters->gradients, *twice = used.parameters->gradients;
    assert_memory_equal(once, twice, (size_t)layout->length * sizeof(float));

    used.parameters->accumulate = true;
    training_loss(&used);
    for (int64_t i = 0; i < layout->length; i++) assert_true(fabsf(twice[i] - 2 * once[i]) < 1e-6F);
    close_model(&fresh);
    close_model(&used);
}

TEST(decoding_from_the_cache_gives_the_logits_of_a_whole_pass) {
    Instance model;
    open_model(&model, "cpu");
    for (int64_t length = 3; length <= LONGEST; length++) {
        int64_t first = length == 3 ? 0 : length - 1;
        batch_clear(&model.generate.batch);
        batch_add(&model.generate.batch, tokens + first, NULL, length - first, first, 0);
        batch_clear(&model.score.batch);
        batch_add(&model.score.batch, tokens, NULL, length, 0, 0);
        GptPass *passes[] = {&model.generate, &model.score};
        for (int i = 0; i < 2; i++) {
            batch_send(&passes[i]->batch);
            gpt_forward(&model.gpt, passes[i]);
            gpt_predict(&model.gpt, passes[i]);
        }
        const float *cached = model.generate.logits, *whole = model.score.logits;
        for (int id = 0; id < VOCAB; id++) assert_true(fabsf(cached[id] - whole[id]) < 1e-5F);
    }
    close_model(&model);
}

TEST(a_plan_that_overflows_stays_too_large) {
    Arena arena = {0};
    arena_take(&arena, INT64_C(1) << 40, INT64_C(1) << 22, 4);
    arena_take(&arena, 1, 1, 4);
    assert_true(arena.used == SIZE_MAX);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_gradient_with_dropout_on_matches_finite_differences),
        cmocka_unit_test(a_steps_first_pass_writes_every_gradient_and_later_ones_add),
        cmocka_unit_test(decoding_from_the_cache_gives_the_logits_of_a_whole_pass),
        cmocka_unit_test(a_plan_that_overflows_stays_too_large),
    };
    return cmocka_run_group_tests_name("gpt", tests, NULL, NULL);
}
