/* The evaluation of a language model: the objective's loss over whole windows or conversations, and
 * multiple choice.
 */
#include "common/checkpoint/model_load.h"
#include "evaluator/choice_eval.h"
#include "evaluator/results.h"

/* The text that the targets stand for. */
static int64_t target_bytes(const Tokenizer *tokenizer, const Samples *samples) {
    SCOPED(buffer_free) Buffer text = {0};
    const int32_t *tokens = samples->labels ? samples->labels : samples->tokens;
    for (int64_t s = 0; s < samples->count; tokens += samples->lengths[s++])
        for (int32_t i = 1; i < samples->lengths[s]; i++)
            if (tokens[i] != NO_TARGET && !tokenizer_is_marker(tokenizer, tokens[i]))
                tokenizer_decode(tokenizer, tokens[i], false, &text);
    return (int64_t)text.size;
}

static bool add_chosen(const EvalSet *set, int64_t i, SampleBuffers *buffers, Error *error) {
    const int64_t index = selection_at(&set->chosen, i);
    return (set->data->format->windows ? add_window : add_conversation)(set->data, index, buffers,
                                                                        error);
}

/* `bytes` may be NULL. */
static bool score_set(const EvalSet *set, const EvalRun *run, LossTotals *totals, int64_t *bytes,
                      Error *error) {
    SCOPED(samples_free) SampleBuffers buffers = {0};
    bool ok = true;
    for (int64_t first = 0, size; ok && first < set->chosen.count; first += size) {
        size = set->chosen.count - first;
        if (size > run->model->eval_batch) size = run->model->eval_batch;
        samples_clear(&buffers);
        for (int64_t i = first; ok && i < first + size; i++)
            ok = add_chosen(set, i, &buffers, error);
        const Samples samples = samples_of(&buffers, size);
        if (ok && bytes) *bytes += target_bytes(run->stored->tokenizer, &samples);
        ok = ok && objective_evaluate(run->model, &samples, totals, error) &&
             eval_progress_advance(run->progress, size, error);
    }
    return ok;
}

static bool score_text(EvalSuite *e, const EvalRun *run, Error *error) {
    const Objective *objective = run->model->config.objective;
    LossTotals held_out = {0}, trained = {0};
    int64_t bytes = 0;
    if (!score_set(&e->validation, run, &held_out, run->stored->tokenizer ? &bytes : NULL, error) ||
        !score_set(&e->training, run, &trained, NULL, error))
        return false;
    if (e->validation.data) {
        results_put_losses(run->results, objective, e->config, &held_out);
        results_put(run->results, json_integer(held_out.counts.items[0]), "val/tokens");
    }
    if (bytes > 0)
        results_put(run->results, json_finite(held_out.sums[0] / M_LN2 / (double)bytes),
                    "val/bits_per_byte");
    if (e->training.data)
        results_put(run->results, json_finite(weighted_loss(objective, e->config, &trained)),
                    "eval/train_loss");
    return true;
}

static bool plan_text(EvalSuite *e, const ModelFiles *stored, Workload *workload, Error *error) {
    if (!(e->tasks & TASK_CHOICES) || !*e->config->eval.choices) return true;
    const bool ok =
        e->choices.count > 0 || (model_require_tokenizer(stored, error) &&
                                 choice_sets_read(&e->choices, e->config, stored->tokenizer,
                                                  &stored->config.transformer, error));
    workload->longest_choice = e->choices.longest;
    return ok;
}

static bool run_text(EvalSuite *e, const EvalRun *run, Error *error) {
    const bool validates = run->tasks & TASK_VALIDATION;
    const size_t sets = run->tasks & TASK_CHOICES ? e->choices.count : 0;
    run->progress->total = validates ? e->validation.chosen.count + e->training.chosen.count : 0;
    for (size_t i = 0; i < sets; i++)
        run->progress->total += (int64_t)question_count(&e->choices.sets[i]);
    bool ok = !validates || score_text(e, run, error);
    for (size_t i = 0; ok && i < sets; i++) ok = choice_eval_run(&e->choices.sets[i], run, error);
    return ok;
}

const Evaluation text_evaluation = {.plan = plan_text, .run = run_text};
