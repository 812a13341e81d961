/* Every architecture under every objective, with and without LoRA, and every optimizer. A new row
 * of those tables is tested here with no new code. */
#include "common/base/process.h"
#include "common/checkpoint/config_json.h"
#include "evaluator/vectors.h"
#include "tests/unit/small_model.h"

#include <sys/resource.h>

enum { LARGEST_TENSOR = 512, DIRECTIONS = 4 };

static void for_each_model(double dropout, void (*check)(const ModelConfig *config)) {
    for (const Architecture *const *a = architectures; *a; a++)
        for (const Objective *const *o = objectives; *o; o++) {
            const ModelConfig config = small_config(*a, *o, dropout);
            print_message("%s, %s\n", (*a)->model_type, (*o)->name);
            check(&config);
            const ModelConfig adapted = with_adapters(config, dropout);
            if (*o == (*a)->objective) check(&adapted);
            const ModelConfig modules = with_modules(config);
            if ((*o)->is_encoder && a < architectures + 2) check(&modules);
        }
}

/* A term with no weight would escape the check of gradients. */
static void the_small_settings_weigh_every_term(void **state) {
    (void)state;
    for (const Objective *const *o = objectives; *o; o++) {
        double weights[LOSS_TERMS] = {0};
        LossCounts counts = {0};
        (*o)->loss_weights(&small_settings, weights);
        (*o)->count_items(small_batch(*o), &counts);
        for (int t = 0; t < LOSS_TERMS; t++) assert_true((weights[t] > 0) == (counts.items[t] > 0));
    }
}

static double training_loss(Model *m) {
    return run_step(m, small_batch(m->config.objective), &small_settings).loss_sum;
}

/* The loss after moving a tensor along a direction. */
static double loss_along(Model *m, const Tensor *t, const float *direction, double distance) {
    float *weights = weights_of(&m->parameters, t), saved[LARGEST_TENSOR];
    memcpy(saved, weights, (size_t)t->count * sizeof *saved);
    for (int64_t i = 0; i < t->count; i++) weights[i] += (float)(distance * direction[i]);
    const double loss = training_loss(m);
    memcpy(weights, saved, (size_t)t->count * sizeof *saved);
    return loss;
}

static double slope_along(Model *m, const Tensor *t, const float *direction, double step) {
    return (loss_along(m, t, direction, step) - loss_along(m, t, direction, -step)) / (2 * step);
}

/* Along the gradient itself, and in random directions, which also find rows that it left zero. */
static void check_gradients(const ModelConfig *config) {
    Model analytic, numeric;
    open_small(&analytic, "cpu", config, small_workload());
    open_small(&numeric, "reference", config, small_workload());
    training_loss(&analytic);
    for (const Tensor *t = analytic.layout.first; t; t = t->next) {
        if (!t->trainable) continue;
        const float *gradient = gradients_of(&analytic.parameters, t);
        const double norm = sqrt(vector_dot(gradient, gradient, t->count)), step = 0.003;
        assert_true(t->count <= LARGEST_TENSOR);
        for (uint64_t d = 0; d < DIRECTIONS; d++) {
            float direction[LARGEST_TENSOR];
            for (int64_t i = 0; i < t->count; i++)
                direction[i] =
                    d == 0 ? gradient[i] : (float)random_unit(random_at(d, (uint64_t)i)) - 0.5F;
            vectors_normalise(&(Vectors){.rows = 1, .width = t->count, .values = direction});
            const double expected = vector_dot(gradient, direction, t->count);
            double slope = slope_along(&numeric, t, direction, step);
            /* SwiGLU, QK-norm and the modules bend the loss more sharply. Richardson's
             * extrapolation takes the bend out. */
            if (has_rope(&config->transformer) || config->pooling.module_count > 0)
                slope = (4 * slope_along(&numeric, t, direction, step / 2) - slope) / 3;
            /* float32's rounding of the losses, over the step, counts where a head makes them
             * large, or where there is no gradient, as for a key's bias. */
            double rounding = config->objective->head || norm < 1e-6 ? 1e-4 : 0;
            /* A loss on a few embeddings averages little of it away, and the extrapolation
             * triples it. */
            if (config->pooling.module_count > 0 || config->objective->extra) rounding = 3e-4;
            if (!(fabs(slope - expected) < 2e-3 * norm + rounding))
                fail_msg("%s, direction %d: %g, against %g", t->name, (int)d, expected, slope);
        }
    }
    close_small(&analytic);
    close_small(&numeric);
}

TEST(each_gradient_with_dropout_on_matches_finite_differences) {
    for_each_model(0.1, check_gradients);
}

static void check_accumulation(const ModelConfig *config) {
    expect_first_pass_writes_and_second_adds(config, *small_batch(config->objective));
}

TEST(a_steps_first_pass_writes_every_gradient_and_later_ones_add) {
    for_each_model(0, check_accumulation);
}

/* KoLeo's neighbours are those of a micro-batch, so it is left out. */
static void check_splitting(const ModelConfig *config) {
    if (!config->objective->is_encoder) return;
    Config whole = small_settings;
    whole.loss.koleo = 0;
    Config split = whole;
    split.train.batch = 1;
    split.train.accumulate = 3;
    Samples parts[3], rest = *small_batch(config->objective);
    for (int i = 0; i < 3; i++, rest.lengths += rest.sequences) {
        parts[i] = rest;
        parts[i].count = 1;
        for (int s = 0; s < rest.sequences; s++) {
            rest.tokens += rest.lengths[s];
            if (rest.masked) rest.masked += rest.lengths[s], rest.labels += rest.lengths[s];
        }
    }
    Model one, three;
    Workload workload = small_workload();
    open_small(&one, "cpu", config, workload);
    workload.settings = &split;
    workload.batch.samples = 1;
    open_small(&three, "cpu", config, workload);
    const double loss = run_step(&one, small_batch(config->objective), &whole).loss_sum;
    assert_true(fabs(run_step(&three, parts, &split).loss_sum / loss - 1) < 1e-6);
    const float *expected = one.parameters.gradients, *found = three.parameters.gradients;
    const double norm = sqrt(vector_dot(expected, expected, one.layout.trainable_end));
    for (int64_t i = 0; i < one.layout.trainable_end; i++)
        assert_true(fabsf(found[i] - expected[i]) < 1e-6 * norm);
    close_small(&one);
    close_small(&three);
}

TEST(splitting_a_step_of_pairs_with_dropout_on_changes_only_rounding) {
    for_each_model(0.1, check_splitting);
}

static void check_recomputation(const ModelConfig *config) {
    Model keeping, recomputing;
    Workload workload = small_workload();
    open_small(&keeping, "cpu", config, workload);
    workload.recompute = true;
    open_small(&recomputing, "cpu", config, workload);
    assert_true(recomputing.arena.size < keeping.arena.size);
    assert_true(training_loss(&keeping) == training_loss(&recomputing));
    assert_memory_equal(keeping.parameters.gradients, recomputing.parameters.gradients,
                        (size_t)keeping.layout.trainable_end * sizeof(float));
    close_small(&keeping);
    close_small(&recomputing);
}

TEST(recomputing_takes_less_memory_and_gives_the_same_bits) {
    for_each_model(0.1, check_recomputation);
}

/* The scored model has dropout, which it must not apply. */
static void check_scoring(const ModelConfig *config) {
    ModelConfig dropping = small_config(config->architecture, config->objective, 0.1);
    if (config->transformer.lora.rank > 0) dropping = with_adapters(dropping, 0.1);
    if (config->pooling.module_count > 0) dropping = with_modules(dropping);
    Config settings = small_settings;
    settings.data.negative_column = "";
    Model trained, scored;
    Workload workload = small_workload();
    workload.settings = &settings;
    open_small(&trained, "cpu", config, workload);
    workload.optimizer = NULL;
    workload.score = true;
    open_small(&scored, "cpu", &dropping, workload);
    LossTotals totals = {0};
    Error error;
    assert_true(objective_evaluate(&scored, small_batch(config->objective), &totals, &error));
    const double loss = weighted_loss(config->objective, &settings, &totals);
    const StepState sums = run_step(&trained, small_batch(config->objective), &settings);
    assert_true(loss > (config->teacher ? 0.01 : 1) && fabs(loss / sums.loss_sum - 1) < 1e-6);
    for (int t = 0; t < LOSS_TERMS; t++)
        assert_true(!config->objective->term_names[t] ||
                    fabs(sums.term_sums[t] / loss_term(&totals, t) - 1) < 1e-6);
    close_small(&trained);
    close_small(&scored);
}

TEST(scoring_gives_the_loss_of_training_without_dropout) {
    for_each_model(0, check_scoring);
}

static const float *logits_after(Model *m, int64_t first, int64_t end) {
    Batch *batch = m->generation.batch;
    batch_start(batch, batch->max_rows);
    batch_add(batch, window_tokens + first, NULL, end - first,
              m->config.transformer.first_position + first, 0);
    return inference_logits(&m->generation, &m->parameters, &m->transformer);
}

static void check_decoding(const ModelConfig *config) {
    if (!config->transformer.causal || config->pooling.module_count > 0) return;
    Model caching, whole;
    open_small(&caching, "cpu", config, (Workload){.prompt = 3, .continuation = LONGEST - 3});
    open_small(&whole, "cpu", config, (Workload){.prompt = LONGEST});
    /* The second call adds three tokens, and each later call one. */
    for (int64_t first = 0, end = 3; end <= LONGEST; first = end, end += end == 3 ? 3 : 1) {
        const float *found = logits_after(&caching, first, end);
        const float *expected = logits_after(&whole, 0, end);
        for (int id = 0; id < VOCAB; id++)
            assert_true(expected[id] != 0 && fabsf(found[id] - expected[id]) < 1e-5F);
    }
    close_small(&caching);
    close_small(&whole);
}

TEST(decoding_from_the_cache_gives_the_logits_of_a_whole_pass) {
    for_each_model(0.1, check_decoding);
}

TEST(a_config_json_loses_the_head_of_another_objective) {
    const ModelConfig base = small_config(architecture_of_type("bert"), objectives[1], 0);
    ModelConfig headless = base;
    objective_apply(
        &headless,
        &(Config){.model.kind = "mexma", .train.objective = "causal_lm", .loss.input = "auto"});
    json_auto_t *before = config_json_create(&base, NULL, NULL);
    json_auto_t *after = config_json_create(&headless, before, NULL);
    assert_non_null(json_object_get(before, "mexma_head"));
    assert_null(json_object_get(after, "mexma_head"));
}

TEST(each_config_json_reads_back_as_it_was_written) {
    for (const Architecture *const *a = architectures; *a; a++) {
        ModelConfig written = small_config(*a, (*a)->objective, 0.25), read;
        written.trained_seq_len = 7;
        Error error;
        json_t *first = config_json_create(&written, NULL, NULL);
        if (!config_json_read(first, &read, &error)) fail_msg("%s", error.message);
        json_t *second = config_json_create(&read, NULL, NULL);
        assert_true(json_equal(first, second));
        Model before, after;
        open_small(&before, "cpu", &written, small_workload());
        read.pooling = written.pooling;
        open_small(&after, "cpu", &read, small_workload());
        assert_true(training_loss(&before) == training_loss(&after));
        close_small(&before);
        close_small(&after);
        json_decref(first);
        json_decref(second);
    }
}

/* With no gradient, only decay moves a weight. With one, every trainable tensor moves. */
static void check_update(const Optimizer *optimizer, float gradient) {
    ModelConfig config = small_config(architectures[0], architectures[0]->objective, 0);
    config.transformer.bias = false;
    Workload workload = small_workload();
    workload.optimizer = optimizer;
    Model m, before;
    open_small(&m, "cpu", &config, workload);
    open_small(&before, "cpu", &config, workload);
    assert_true(m.layout.decay_end < m.layout.trainable_end &&
                m.layout.trainable_end < m.layout.length);
    for (int64_t i = 0; i < m.layout.trainable_end; i++) m.parameters.gradients[i] = gradient;
    *m.state = (StepState){
        .gradient_factor = 1, .updates = 1, .lr = {.adamw = 0.1, .muon = 0.1, .embedding = 0.1}};
    optimizer_update(optimizer, &m.sharding,
                     (Update){.config = &small_settings,
                              .layout = &m.layout,
                              .parameters = &m.parameters,
                              .state = &m.optimizer_state,
                              .step = m.state});
    for (const Tensor *t = m.layout.first; t; t = t->next) {
        const float now = *weights_of(&m.parameters, t), was = *weights_of(&before.parameters, t);
        const float decayed = t->decays ? 0.95F * was : was;
        if (t->trainable && gradient > 0 ? !(now < decayed) : !(fabsf(now - decayed) < 1e-7F))
            fail_msg("%s, %s: from %g to %g", optimizer->name, t->name, was, now);
    }
    close_small(&m);
    close_small(&before);
}

TEST(each_optimizer_moves_only_what_is_trainable_and_decays_only_what_decays) {
    for (const Optimizer *const *optimizer = optimizers; *optimizer; optimizer++) {
        check_update(*optimizer, 0);
        check_update(*optimizer, 1);
    }
}

TEST(frozen_matrices_take_two_bytes_each_on_a_gpu) {
    ModelConfig config = small_config(architecture_of_type("llama"), objectives[0], 0);
    config.transformer.vocab = 1 << 20;
    config = with_adapters(config, 0);
    config.transformer.lora.on_head = false;
    Device gpu = {.is_gpu = true, .element_size = 2};
    const Workload workload = {.optimizer = optimizers[0], .batch.samples = 1, .seq_len = 1};
    Model m;
    Error error;
    assert_true(model_measure(&m, &gpu, &config, &workload, &error));
    const size_t logits = (size_t)rows_padded(&gpu, 1) * (2 << 20);
    assert_in_range(m.arena.used - logits, 2 * m.layout.frozen, 2 * m.layout.frozen + (1 << 19));
    model_destroy(&m);
}

/* A batch beyond the usual size recomputes, in the same memory and with the same bits. */
TEST(a_conversation_has_the_gradient_of_its_targets_however_memory_was_planned) {
    const ModelConfig config =
        with_adapters(small_config(architecture_of_type("qwen3"), objectives[0], 0.1), 0.1);
    static const int32_t lengths[] = {9, 2, 6};
    static const int32_t labels[] = {-1, -1, 4, 1, -1, -1, -1, 6, 5, -1, 5, -1, -1, -1, -1, 3, 2};
    const Samples batch = {
        .count = 3, .lengths = lengths, .tokens = window_tokens, .labels = labels};
    Workload workload = small_workload();
    workload.conversations = true;
    Model roomy, tight;
    open_small(&roomy, "cpu", &config, workload);
    workload.batch.usual_tokens = 2;
    workload.batch.most_tokens = 17;
    open_small(&tight, "cpu", &config, workload);
    LossCounts counts = {0};
    objectives[0]->count_items(&batch, &counts);
    assert_int_equal(counts.items[0], 7);
    assert_true(run_step(&roomy, &batch, &small_settings).loss_sum ==
                run_step(&tight, &batch, &small_settings).loss_sum);
    assert_true(tight.arena.size < roomy.arena.size);
    assert_memory_equal(roomy.parameters.gradients, tight.parameters.gradients,
                        (size_t)roomy.layout.trainable_end * sizeof(float));
    close_small(&roomy);
    close_small(&tight);
}

TEST(a_plan_that_overflows_stays_too_large) {
    Arena arena = {0};
    arena_take(&arena, INT64_C(1) << 40, INT64_C(1) << 22, 4);
    arena_take(&arena, 1, 1, 4);
    assert_true(arena.used == SIZE_MAX);
}

static long voluntary_switches(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

/* A large model takes minutes, and on a GPU the host touches no new memory meanwhile. */
TEST(initialising_weights_shows_the_supervisor_progress) {
    const ModelConfig config = small_config(architectures[0], objectives[0], 0);
    Model m;
    open_small(&m, "reference", &config, small_workload());
    Error error;
    const long before = voluntary_switches();
    for (const double end = clock_now() + 2 * HEARTBEAT;
         voluntary_switches() < before + 2 && clock_now() < end;)
        assert_true(parameters_initialise(&m.parameters, m.layout.first, 1, &error));
    assert_true(voluntary_switches() > before);
    close_small(&m);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_small_settings_weigh_every_term),
        cmocka_unit_test(each_gradient_with_dropout_on_matches_finite_differences),
        cmocka_unit_test(a_steps_first_pass_writes_every_gradient_and_later_ones_add),
        cmocka_unit_test(splitting_a_step_of_pairs_with_dropout_on_changes_only_rounding),
        cmocka_unit_test(recomputing_takes_less_memory_and_gives_the_same_bits),
        cmocka_unit_test(scoring_gives_the_loss_of_training_without_dropout),
        cmocka_unit_test(decoding_from_the_cache_gives_the_logits_of_a_whole_pass),
        cmocka_unit_test(a_config_json_loses_the_head_of_another_objective),
        cmocka_unit_test(each_config_json_reads_back_as_it_was_written),
        cmocka_unit_test(each_optimizer_moves_only_what_is_trainable_and_decays_only_what_decays),
        cmocka_unit_test(frozen_matrices_take_two_bytes_each_on_a_gpu),
        cmocka_unit_test(a_conversation_has_the_gradient_of_its_targets_however_memory_was_planned),
        cmocka_unit_test(a_plan_that_overflows_stays_too_large),
        cmocka_unit_test(initialising_weights_shows_the_supervisor_progress),
    };
    return cmocka_run_group_tests_name("models", tests, NULL, NULL);
}
