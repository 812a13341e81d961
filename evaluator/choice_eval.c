#include "evaluator/choice_eval.h"

#include "common/base/allocate.h"
#include "evaluator/results.h"

/* Choices go through the model in their order, as many at a time as a batch holds. */
typedef struct {
    const ChoiceSet *set;
    Model *model;
    size_t scored, added; /* the batch has the choices between these */
    double *likelihoods;  /* the logarithm, for each choice */
    float *losses;        /* [the batch's rows] */
} Scorer;

static int64_t rows_of(const ChoiceSet *set, size_t first, size_t count) {
    int64_t rows = 0;
    for (size_t i = first; i < first + count; i++) rows += id_count(rows_at(&set->ids, i)) - 1;
    return rows;
}

static void add_choice(const Scorer *s, size_t index) {
    Batch *batch = s->model->choices.batch;
    const Bytes ids = rows_at(&s->set->ids, index);
    const int64_t length = id_count(ids) - 1, first = batch->rows;
    batch_add(batch, ids_of(ids), ids_of(ids) + 1, length,
              s->model->config.transformer.first_position, 0);
    for (int64_t i = 0; i < length - choice_at(s->set, index).targets; i++)
        batch->targets[first + i] = NO_TARGET;
}

static bool score_batch(Scorer *s, Error *error) {
    Model *m = s->model;
    Device *device = m->parameters.device;
    size_t targets = 0;
    batch_start(m->choices.batch, m->choices.batch->max_rows);
    for (size_t i = s->scored; i < s->added; i++) {
        add_choice(s, i);
        targets += (size_t)choice_at(s->set, i).targets;
    }
    device->ops->download(device, QUEUE_COMPUTE, s->losses,
                          inference_losses(&m->choices, &m->parameters, &m->transformer),
                          targets * sizeof *s->losses);
    if (!device_finish(device, error)) return false;
    for (const float *loss = s->losses; s->scored < s->added; s->scored++)
        for (int64_t i = 0; i < choice_at(s->set, s->scored).targets; i++)
            s->likelihoods[s->scored] -= *loss++;
    return true;
}

/* A question's choices share a batch, unless they are too many for one. */
static bool score_questions(Scorer *s, EvalProgress *progress, Error *error) {
    const int64_t most = s->model->choices.batch->max_rows;
    int64_t rows = 0;
    for (size_t q = 0; q < question_count(s->set); q++) {
        const EncodedQuestion question = question_at(s->set, q);
        for (size_t i = 0; i < question.count; i++, s->added++) {
            if (rows > 0 && rows + rows_of(s->set, s->added, i == 0 ? question.count : 1) > most) {
                if (!score_batch(s, error)) return false;
                rows = 0;
            }
            rows += rows_of(s->set, s->added, 1);
        }
        if (!eval_progress_advance(progress, 1, error)) return false;
    }
    return score_batch(s, error);
}

static double score_of(const Scorer *s, size_t choice, bool per_character) {
    const int64_t characters = per_character ? choice_at(s->set, choice).characters : 1;
    return characters > 0 ? s->likelihoods[choice] / (double)characters : -INFINITY;
}

static size_t pick_of(const Scorer *s, EncodedQuestion q, bool per_character) {
    size_t best = 0;
    for (size_t i = 1; i < q.count; i++)
        if (score_of(s, q.first + i, per_character) > score_of(s, q.first + best, per_character))
            best = i;
    return best;
}

static void write_picks(const Scorer *s, size_t index, Buffer *out) {
    const EncodedQuestion q = question_at(s->set, index);
    json_t *likelihoods = json_array();
    for (size_t i = 0; i < q.count; i++)
        json_array_append_new(likelihoods, json_finite(s->likelihoods[q.first + i]));
    json_auto_t *line =
        json_pack("{ss sI sI sI sI so}", "file", s->set->name.text, "question", (json_int_t)index,
                  "gold", (json_int_t)q.gold, "pick", (json_int_t)pick_of(s, q, false), "pick_norm",
                  (json_int_t)pick_of(s, q, true), "log_likelihoods", likelihoods);
    json_append(out, line, 0);
}

/* NaN for a model that has diverged, whose first choices would otherwise pass for picks. */
static double accuracy(const Scorer *s, bool per_character) {
    size_t right = 0;
    for (size_t i = 0; i < s->scored; i++)
        if (isnan(s->likelihoods[i])) return NAN;
    for (size_t q = 0; q < question_count(s->set); q++)
        right += pick_of(s, question_at(s->set, q), per_character) == question_at(s->set, q).gold;
    return (double)right / (double)question_count(s->set);
}

bool choice_eval_run(const ChoiceSet *set, const EvalRun *run, Error *error) {
    Scorer s = {.set = set, .model = run->model};
    s.likelihoods = allocate(rows_count(&set->ids), sizeof *s.likelihoods, error);
    s.losses = allocate((size_t)run->model->choices.batch->max_rows, sizeof *s.losses, error);
    const bool ok = s.likelihoods && s.losses && score_questions(&s, run->progress, error);
    if (ok) {
        results_put(run->results, json_finite(accuracy(&s, false)), "choices/%s/accuracy",
                    set->name.text);
        results_put(run->results, json_finite(accuracy(&s, true)), "choices/%s/accuracy_norm",
                    set->name.text);
    }
    for (size_t q = 0; ok && run->picks && q < question_count(set); q++)
        write_picks(&s, q, run->picks);
    free(s.likelihoods);
    free(s.losses);
    return ok;
}
