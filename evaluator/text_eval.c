/* The evaluation of running text: the objective's loss over whole windows. */
#include "evaluator/eval_suite.h"
#include "evaluator/results.h"

static bool score_windows(const EvalSet *set, const EvalRun *run, LossTotals *totals,
                          Error *error) {
    SCOPED(samples_free) SampleBuffers buffers = {0};
    bool ok = true;
    for (int64_t first = 0, size; ok && first < set->chosen.count; first += size) {
        size = set->chosen.count - first;
        if (size > run->model->eval_batch) size = run->model->eval_batch;
        samples_clear(&buffers);
        for (int64_t i = first; ok && i < first + size; i++)
            ok = add_window(set->data, selection_at(&set->chosen, i) * set->data->windows.stride,
                            &buffers, error);
        const Samples samples = samples_of(&buffers, size);
        ok = ok && objective_evaluate(run->model, &samples, totals, error) &&
             eval_progress_advance(run->progress, size, error);
    }
    return ok;
}

static bool run_text(EvalSuite *e, const EvalRun *run, Error *error) {
    const Objective *objective = run->model->config.objective;
    LossTotals held_out = {0}, trained = {0};
    if (!(run->tasks & TASK_VALIDATION)) return true;
    run->progress->total = e->validation.chosen.count + e->training.chosen.count;
    if (!score_windows(&e->validation, run, &held_out, error) ||
        !score_windows(&e->training, run, &trained, error))
        return false;
    if (e->validation.data) {
        results_put_losses(run->results, objective, e->config, &held_out);
        results_put(run->results, json_integer(held_out.counts.tokens), "val/tokens");
    }
    if (e->training.data)
        results_put(run->results, json_finite(weighted_loss(objective, e->config, &trained)),
                    "eval/train_loss");
    return true;
}

const Evaluation text_evaluation = {.run = run_text};
