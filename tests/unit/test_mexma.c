/* MEXMA's passes against the original's numbers, and against each other. MILLRACE_TEST_DEVICE
 * chooses the device for the first. */
#include "common/base/random.h"
#include "common/checkpoint/model_load.h"
#include "evaluator/pair_metrics.h"
#include "kernels/device.h"
#include "tests/unit/unit.h"

#include <math.h>

#define GOLDEN "tests/golden/mexma/"

static Error error;
static const LossWeights weights = {1, 1, 0.01};

static Device *open_device(const char *name) {
    const char *why = NULL;
    Device *device = device_open(
        &(DeviceRequest){name, 2, .precision = PRECISION_FP32, .unchecked = true}, &why);
    if (!device) fail_msg("%s", why);
    return device;
}

static void *fetch(const Instance *m, const void *from, size_t bytes) {
    Device *device = m->parameters->device;
    void *host = malloc(bytes);
    device->ops->download(device, QUEUE_COMPUTE, host, from, bytes);
    assert_true(device_finish(device, &error));
    return host;
}

static StepState run_batch(Instance *m, const Samples *samples, const LossWeights *w) {
    Device *device = m->parameters->device;
    PairCounts counts = {0};
    StepState result = {.loss_scale = 1};
    count_pairs(samples, &counts);
    device->ops->upload(device, QUEUE_COMPUTE, m->state, &result, sizeof result);
    assert_true(device_finish(device, &error));
    mexma_pass_load(&m->pairs, &m->mexma, samples, 5, 0);
    mexma_run(&m->mexma, &m->pairs, w, &counts, m->state);
    device->ops->download(device, QUEUE_COMPUTE, &result, m->state, sizeof result);
    assert_true(device_finish(device, &error));
    return result;
}

static void expect_near(const char *name, double found, double expected) {
    if (!(fabs(found - expected) <= 1e-4 * fabs(expected)))
        fail_msg("%s: %.8g, against %.8g", name, found, expected);
}

static const json_t *row_of(const json_t *batch, size_t side, const char *name, size_t pair) {
    return json_array_get(
        json_object_get(batch, path_format("%s_%s", side ? "trg" : "src", name).text), pair);
}

static Samples golden_samples(const json_t *batch, SampleBuffers *b) {
    for (size_t s = 0; s < 12; s++) {
        const json_t *ids = row_of(batch, s % 2, "input_ids", s / 2),
                     *labels = row_of(batch, s % 2, "labels", s / 2);
        ids_append(&b->arrays[ARRAY_LENGTHS], (int32_t)json_array_size(ids));
        for (size_t i = 0; i < json_array_size(ids); i++) {
            const int32_t id = (int32_t)json_integer_value(json_array_get(ids, i));
            const int32_t label = (int32_t)json_integer_value(json_array_get(labels, i));
            ids_append(&b->arrays[ARRAY_TOKENS], label < 0 ? id : label);
            ids_append(&b->arrays[ARRAY_MASKED], id);
            ids_append(&b->arrays[ARRAY_LABELS], label < 0 ? NO_TARGET : label);
        }
    }
    return samples_of(b, 6);
}

static void open_golden(Instance *m, Device *device, Purpose purpose) {
    Model model;
    assert_true(model_open_named(&model, GOLDEN "model", &error));
    model.shape.mexma.head.stack.heads = 2;
    purpose.pairs = (PairLoad){6, 400, 400};
    assert_true(instance_create(m, device, &model.shape, &purpose, &error));
    assert_true(model_read_weights(&model, m, &error));
    model_close(&model);
}

/* Relative to each tensor's largest value. A key's bias has no gradient, but for rounding. */
static void expect_gradients(const Instance *m) {
    const size_t bytes = (size_t)m->layout->length * sizeof(float);
    float *found = fetch(m, m->parameters->gradients, bytes), *expected = calloc(1, bytes);
    TensorSet file = {0};
    assert_true(tensor_set_open(&file, GOLDEN "masked_batch_gradients.safetensors", &error));
    assert_true(safetensors_read(&file, m->layout, PART_MODEL, &(TensorArray){"encoder.", expected},
                                 &error));
    assert_true(
        safetensors_read(&file, m->layout, PART_HEAD, &(TensorArray){"", expected}, &error));
    json_t *header = tensor_set_at(&file, 0)->header;
    assert_int_equal(m->layout->count,
                     json_object_size(header) - (json_object_get(header, "__metadata__") != NULL));
    double worst = 0;
    for (const Tensor *t = m->layout->tensors; t < m->layout->tensors + m->layout->count; t++) {
        double size = path_ends_with(t->name, "key.bias") ? 1e-3 : 0, difference = 0;
        for (int64_t i = t->offset; i < t->offset + t->count; i++) {
            assert_true(isfinite(found[i]));
            size = fmax(size, fabsf(expected[i]));
            difference = fmax(difference, fabsf(found[i] - expected[i]));
        }
        if (difference > 1e-4 * size) fail_msg("%s differs by %g of %g", t->name, difference, size);
        worst = fmax(worst, difference / size);
    }
    print_message("gradients within %.1e\n", worst);
    tensor_set_free(&file);
    free(found);
    free(expected);
}

TEST(the_golden_batch_gives_the_originals_losses_embeddings_accuracies_and_gradients) {
    Device *device =
        open_device(getenv("MILLRACE_TEST_DEVICE") ? getenv("MILLRACE_TEST_DEVICE") : "cpu");
    json_t *batch = json_read_object(GOLDEN "masked_batch.json", &error), *results = json_object();
    json_t *expected = json_object_get(batch, "expected");
    SampleBuffers buffers = {0};
    const Samples samples = golden_samples(batch, &buffers);
    Instance m;
    print_message("on %s\n", device->name);

    open_golden(&m, device, (Purpose){6});
    const StepState sums = run_batch(&m, &samples, &weights);
    expect_near("loss", sums.loss_sum, json_get_real(expected, "loss"));
    for (int t = 0; t < LOSS_TERMS; t++)
        expect_near(mexma_term_names[t], sums.term_sums[t],
                    json_get_real(expected, mexma_term_names[t]));
    float *embeddings = fetch(&m, m.pairs.embeddings, sizeof(float[12][32]));
    for (size_t i = 0; i < (size_t)12 * 32; i++) {
        const json_t *row = row_of(batch, i / 32 >= 6, "embeddings", i / 32 % 6);
        assert_true(fabs(embeddings[i] - json_number_value(json_array_get(row, i % 32))) < 1e-4);
    }
    expect_gradients(&m);
    instance_destroy(&m);

    PairScores scores = {0};
    open_golden(&m, device, (Purpose){.score = true});
    assert_true(score_samples(&m, &samples, &scores, &error));
    put_pair_scores(results, &scores, &weights);
    assert_int_equal(json_object_size(expected), 11);
    for (void *at = json_object_iter(expected); at; at = json_object_iter_next(expected, at)) {
        const char *name = json_object_iter_key(at);
        expect_near(name, json_get_real(results, path_join("val", name).text),
                    json_get_real(expected, name));
    }
    instance_destroy(&m);
    free(embeddings);
    samples_free(&buffers);
    json_decref(results);
    json_decref(batch);
    device_close(device);
}

static const int32_t lengths[] = {5, 3, 4, 6, 3, 4};
static const int32_t tokens[] = {0, 7, 8,  9,  2, 0, 5, 2, 0, 6, 6, 2, 0,
                                 9, 4, 10, 11, 2, 0, 4, 2, 0, 8, 5, 2};
static const int32_t masked[] = {0, 12, 8,  4,  2, 0, 12, 2, 0, 6, 12, 2, 0,
                                 9, 12, 12, 11, 2, 0, 4,  2, 0, 8, 12, 2};
static const int32_t labels[] = {-1, 7, -1, 9,  -1, -1, 5,  -1, -1, -1, 6, -1, -1,
                                 -1, 4, 10, -1, -1, -1, -1, -1, -1, 8,  5, -1};
static const Samples three_pairs = {3, lengths, tokens, masked, labels};

/* With every option on. Its activations fit only up to `usual` tokens. */
static void open_small(Instance *m, const char *name, double dropout, int64_t usual) {
    const StackShape stack = {3, 2, 10, 17, ACTIVATION_GELU_EXACT, 1e-5, dropout, 2 * dropout};
    const Shape shape = {FAMILY_MEXMA, .mexma = {{stack, 13, 2, 8, 2, 0.02}, {stack, 2, true}}};
    assert_true(instance_create(m, open_device(name), &shape,
                                &(Purpose){3, .pairs = {3, usual, 25}}, &error));
    for (const Tensor *t = m->layout->tensors; t < m->layout->tensors + m->layout->count; t++)
        for (int64_t i = t->offset; i < t->offset + t->count; i++)
            m->parameters->weights[i] =
                t->mean + (float)random_unit(random_at(1, (uint64_t)i)) - 0.5F;
}

static void close_small(Instance *m) {
    Device *device = m->parameters->device;
    instance_destroy(m);
    device_close(device);
}

/* The loss after moving a tensor along a direction. */
static double loss_along(Instance *m, const Tensor *t, const float *direction, double distance) {
    float *values = weights_of(m->parameters, t), saved[256];
    memcpy(saved, values, (size_t)t->count * sizeof *saved);
    for (int64_t i = 0; i < t->count; i++) values[i] += (float)(distance * direction[i]);
    const double loss = run_batch(m, &three_pairs, &(LossWeights){1, 2, 0.3}).loss_sum;
    memcpy(values, saved, (size_t)t->count * sizeof *saved);
    return loss;
}

TEST(each_gradient_with_dropout_a_pooler_and_dense_layers_matches_finite_differences) {
    Instance analytic, numeric;
    open_small(&analytic, "cpu", 0.1, 25);
    open_small(&numeric, "reference", 0.1, 25);
    run_batch(&analytic, &three_pairs, &(LossWeights){1, 2, 0.3});
    const Layout *layout = analytic.layout;
    for (const Tensor *t = layout->tensors; t < layout->tensors + layout->count; t++) {
        if (path_ends_with(t->name, "key.bias")) continue;
        const float *gradient = gradients_of(analytic.parameters, t);
        const double norm = sqrt(vector_dot(gradient, gradient, t->count)), step = 0.003;
        const double slope = (loss_along(&numeric, t, gradient, step / norm) -
                              loss_along(&numeric, t, gradient, -step / norm)) /
                             (2 * step);
        /* The second term is float32's rounding of the losses, over the step. */
        if (!(fabs(slope - norm) < 2e-3 * norm + 1e-4))
            fail_msg("%s: %g, against %g", t->name, norm, slope);
    }
    close_small(&analytic);
    close_small(&numeric);
}

TEST(a_batch_too_large_for_its_room_is_recomputed_to_the_same_bits) {
    Instance roomy, tight;
    open_small(&roomy, "cpu", 0.1, 25);
    open_small(&tight, "cpu", 0.1, 6);
    assert_true(run_batch(&roomy, &three_pairs, &weights).loss_sum ==
                run_batch(&tight, &three_pairs, &weights).loss_sum);
    assert_int_equal(roomy.pairs.head.mode, STACK_TRAIN);
    assert_int_equal(tight.pairs.head.mode, STACK_RECOMPUTE);
    assert_memory_equal(roomy.parameters->gradients, tight.parameters->gradients,
                        (size_t)roomy.layout->length * sizeof(float));
    close_small(&roomy);
    close_small(&tight);
}

TEST(one_pair_repeated_sentences_and_no_targets_give_small_finite_gradients) {
    static const int32_t same[] = {0, 7, 2, 0, 8, 2, 0, 7, 2, 0, 8, 2, 0, 7, 2, 0, 8, 2},
                         threes[] = {3, 3, 3, 3, 3, 3};
    int32_t none[LENGTH(labels)];
    memset(none, -1, sizeof none);
    const Samples batches[] = {{1, lengths, tokens, masked, labels},
                               {3, threes, same, same, same},
                               {3, lengths, tokens, tokens, none}};
    for (size_t i = 0; i < LENGTH(batches); i++) {
        Instance m;
        open_small(&m, "cpu", 0, 25);
        const StepState sums = run_batch(&m, &batches[i], &weights);
        const double squares =
            vector_dot(m.parameters->gradients, m.parameters->gradients, m.layout->length);
        assert_true(isfinite(sums.loss_sum) && squares > 0 && squares < 1e4);
        assert_true((sums.term_sums[TERM_KOLEO] == 0) == (i == 0));
        assert_true((sums.term_sums[TERM_SRC_MLM] == 0) == (i == 2));
        close_small(&m);
    }
}

TEST(a_steps_first_pass_writes_every_gradient_and_later_ones_add_with_or_without_targets) {
    int32_t none[LENGTH(labels)];
    memset(none, -1, sizeof none);
    const Samples batches[] = {three_pairs, {3, lengths, tokens, tokens, none}};
    for (size_t b = 0; b < LENGTH(batches); b++) {
        Instance fresh, used;
        open_small(&fresh, "cpu", 0.1, 25);
        open_small(&used, "cpu", 0.1, 25);
        const Layout *layout = fresh.layout;
        for (const Tensor *t = layout->tensors; t < layout->tensors + layout->count; t++)
            memset(gradients_of(used.parameters, t), 0xff, (size_t)t->count * sizeof(float));
        run_batch(&fresh, &batches[b], &weights);
        run_batch(&used, &batches[b], &weights);
        const float *once = fresh.parameters->gradients, *twice = used.parameters->gradients;
        assert_memory_equal(once, twice, (size_t)layout->length * sizeof(float));

        used.parameters->accumulate = true;
        run_batch(&used, &batches[b], &weights);
        for (int64_t i = 0; i < layout->length; i++)
            assert_true(fabsf(twice[i] - 2 * once[i]) < 1e-6F);
        close_small(&fresh);
        close_small(&used);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(
            the_golden_batch_gives_the_originals_losses_embeddings_accuracies_and_gradients),
        cmocka_unit_test(
            each_gradient_with_dropout_a_pooler_and_dense_layers_matches_finite_differences),
        cmocka_unit_test(a_batch_too_large_for_its_room_is_recomputed_to_the_same_bits),
        cmocka_unit_test(
            a_steps_first_pass_writes_every_gradient_and_later_ones_add_with_or_without_targets),
        cmocka_unit_test(one_pair_repeated_sentences_and_no_targets_give_small_finite_gradients),
    };
    return cmocka_run_group_tests_name("mexma", tests, NULL, NULL);
}
