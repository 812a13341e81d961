/* MEXMA against the original's numbers, and on its awkward batches. MILLRACE_TEST_DEVICE chooses
 * the device for the first. */
#include "common/checkpoint/model_load.h"
#include "common/objectives/mexma/mexma.h"
#include "evaluator/pair_metrics.h"
#include "evaluator/results.h"
#include "tests/unit/small_model.h"

#define GOLDEN "tests/data/golden/mexma/"

static Error error;
static const Config settings = {.loss = {.mlm = 1, .cls = 1, .koleo = 0.01}, .train.accumulate = 1};

static void *fetch(const Model *m, const void *from, size_t bytes) {
    Device *device = m->parameters.device;
    void *host = malloc(bytes);
    device->ops->download(device, QUEUE_COMPUTE, host, from, bytes);
    assert_true(device_finish(device, &error));
    return host;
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

static void open_golden(Model *m, Device *device, Workload workload) {
    ModelFiles model;
    assert_true(model_open_named(&model, GOLDEN "model", NULL, &error));
    model.config.head.transformer.heads = 2;
    workload.batch = (BatchSize){.samples = 6, .usual_tokens = 400, .most_tokens = 400};
    assert_true(model_create(m, device, &model.config, &workload, &error));
    assert_true(model_read_weights(&model, m, &error));
    model_files_close(&model);
}

/* Relative to each tensor's largest value. A key's bias has no gradient, but for rounding. */
static void expect_gradients(const Model *m) {
    const size_t bytes = (size_t)m->layout.length * sizeof(float);
    float *found = fetch(m, m->parameters.gradients, bytes), *expected = calloc(1, bytes);
    TensorSet file = {0};
    assert_true(tensor_set_open(&file, GOLDEN "masked_batch_gradients.safetensors", &error));
    assert_true(safetensors_read(&file, &m->layout, PART_MODEL, "encoder.", expected, &error));
    assert_true(safetensors_read(&file, &m->layout, PART_HEAD, "", expected, &error));
    json_t *header = tensor_set_at(&file, 0)->header;
    assert_int_equal(m->layout.count,
                     json_object_size(header) - (json_object_get(header, "__metadata__") != NULL));
    double worst = 0;
    for (const Tensor *t = m->layout.first; t; t = t->next) {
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
    Model m;
    print_message("on %s\n", device->name);

    open_golden(&m, device, (Workload){.optimizer = optimizers[0]});
    const StepState sums = run_step(&m, &samples, &settings);
    expect_near("loss", sums.loss_sum, json_get_real(expected, "loss"));
    for (int t = 0; t <= TERM_KOLEO; t++)
        expect_near(mexma_objective.term_names[t], sums.term_sums[t],
                    json_get_real(expected, mexma_objective.term_names[t]));
    float *embeddings = fetch(&m, ((Mexma *)m.objective_state)->pooled, sizeof(float[12][32]));
    for (size_t i = 0; i < (size_t)12 * 32; i++) {
        const json_t *row = row_of(batch, i / 32 >= 6, "embeddings", i / 32 % 6);
        assert_true(fabs(embeddings[i] - json_number_value(json_array_get(row, i % 32))) < 1e-4);
    }
    expect_gradients(&m);
    model_destroy(&m);

    PairScores scores = {0};
    open_golden(&m, device, (Workload){.score = true});
    assert_true(score_samples(&m, &samples, &(PairSet){0}, 0, &scores, &error));
    results_put_losses(results, &mexma_objective, &settings, &scores.losses);
    put_accuracies(results, &scores);
    assert_int_equal(json_object_size(expected), 11);
    for (void *at = json_object_iter(expected); at; at = json_object_iter_next(expected, at)) {
        const char *name = json_object_iter_key(at);
        expect_near(name, json_get_real(results, path_join("val", name).text),
                    json_get_real(expected, name));
    }
    model_destroy(&m);
    free(embeddings);
    samples_free(&buffers);
    json_decref(results);
    json_decref(batch);
    device_close(device);
}

static ModelConfig small_mexma(double dropout) {
    return small_config(architecture_of_type("xlm-roberta"), &mexma_objective, dropout);
}

static Samples without_targets(void) {
    static int32_t none[LENGTH(pair_labels)];
    memset(none, -1, sizeof none);
    Samples samples = *small_batch(&mexma_objective);
    samples.masked = samples.tokens;
    samples.labels = none;
    return samples;
}

TEST(a_batch_too_large_for_its_memory_is_recomputed_to_the_same_bits) {
    const ModelConfig config = small_mexma(0.1);
    const Samples *batch = small_batch(&mexma_objective);
    Workload workload = small_workload();
    Model roomy, tight;
    open_small(&roomy, "cpu", &config, workload);
    workload.batch.usual_tokens = 6;
    open_small(&tight, "cpu", &config, workload);
    assert_true(run_step(&roomy, batch, &settings).loss_sum ==
                run_step(&tight, batch, &settings).loss_sum);
    assert_int_equal(((Mexma *)roomy.objective_state)->head_pass.mode, PASS_TRAIN);
    assert_int_equal(((Mexma *)tight.objective_state)->head_pass.mode, PASS_RECOMPUTE);
    assert_memory_equal(roomy.parameters.gradients, tight.parameters.gradients,
                        (size_t)roomy.layout.length * sizeof(float));
    close_small(&roomy);
    close_small(&tight);
}

TEST(one_pair_repeated_sentences_and_no_targets_give_small_finite_gradients) {
    static const int32_t same[] = {0, 7, 2, 0, 8, 2, 0, 7, 2, 0, 8, 2, 0, 7, 2, 0, 8, 2},
                         threes[] = {3, 3, 3, 3, 3, 3};
    Samples batches[] = {*small_batch(&mexma_objective),
                         {.count = 3,
                          .sequences = SIDES,
                          .lengths = threes,
                          .tokens = same,
                          .masked = same,
                          .labels = same},
                         without_targets()};
    batches[0].count = 1;
    const ModelConfig config = small_mexma(0);
    for (size_t i = 0; i < LENGTH(batches); i++) {
        Model m;
        Workload workload = small_workload();
        workload.settings = NULL;
        open_small(&m, "cpu", &config, workload);
        const StepState sums = run_step(&m, &batches[i], &settings);
        const double squares =
            vector_dot(m.parameters.gradients, m.parameters.gradients, m.layout.length);
        assert_true(isfinite(sums.loss_sum) && squares > 0 && squares < 1e4);
        assert_true((sums.term_sums[TERM_KOLEO] == 0) == (i == 0));
        assert_true((sums.term_sums[TERM_SRC_MLM] == 0) == (i == 2));
        close_small(&m);
    }
}

TEST(a_batch_with_no_targets_writes_every_gradient_too) {
    const ModelConfig config = small_mexma(0);
    expect_first_pass_writes_and_second_adds(&config, without_targets());
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(
            the_golden_batch_gives_the_originals_losses_embeddings_accuracies_and_gradients),
        cmocka_unit_test(a_batch_too_large_for_its_memory_is_recomputed_to_the_same_bits),
        cmocka_unit_test(one_pair_repeated_sentences_and_no_targets_give_small_finite_gradients),
        cmocka_unit_test(a_batch_with_no_targets_writes_every_gradient_too),
    };
    return cmocka_run_group_tests_name("mexma", tests, NULL, NULL);
}
