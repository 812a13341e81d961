#include "evaluator/eval_suite.h"

#include "common/base/hash.h"
#include "common/base/random.h"
#include "common/checkpoint/model_load.h"
#include "common/run/role_device.h"
#include "evaluator/results.h"
#include "evaluator/validation.h"
#include "evaluator/xsim.h"

#include <math.h>

static int64_t samples_in(const Config *config, int64_t batches) {
    return batches == AUTO ? INT64_MAX : batches * config->train.batch;
}

static bool set_paper(Paper *paper, Dataset *data, bool held, int64_t most, int64_t batch,
                      Error *error) {
    *paper = (Paper){data, selection_of(data->holdout, held, most)};
    PairSet *set = &paper->pairs;
    set->group = paper->chosen.count;
    set->batch = batch;
    for (int64_t i = 0; data->of_pairs && i < paper->chosen.count; i++) {
        Bytes sides[SIDES];
        if (!pair_store_read(&data->pairs, selection_at(&paper->chosen, i), sides, error))
            return false;
        for (int side = 0; side < SIDES; side++) rows_add(&set->sides[side], sides[side]);
    }
    return rows_check(&set->sides[0], error) && rows_check(&set->sides[1], error);
}

static uint64_t basis_of(const Exam *e) {
    const Config *c = e->config;
    const Paper *paper = &e->validation;
    uint64_t basis =
        paper->data ? random_at(paper->data->fingerprint, (uint64_t)paper->chosen.count) : 0;
    if (!config_is_mexma(c)) return basis;
    if (e->flores.config)
        basis = hash_bytes(buffer_bytes(&e->flores.languages),
                           hash_bytes(buffer_bytes(&e->flores.english.data), 0));
    return hash_bytes(bytes_of(path_format("%s %s %s %d", c->eval.margin, c->eval.direction,
                                           c->eval.compare, (int)c->eval.k)
                                   .text),
                      basis);
}

bool exam_open(Exam *e, const Config *c, Tasks tasks, const char *train, const char *val,
               Error *error) {
    *e = (Exam){c, tasks};
    const bool held = !*val && c->data.holdout > 0;
    const int64_t batch = c->train.batch, most = samples_in(c, c->eval.batches);
    e->validation.pairs.batch = batch;
    const bool validates = tasks & TASK_VALIDATION;
    if (tasks_use_flores(c, tasks) && !flores_exam_open(&e->flores, c, error)) return false;
    if (validates &&
        (((held || c->eval.train_batches > 0) && !dataset_open(&e->train, train, c, true, error)) ||
         (*val && !dataset_open(&e->val, val, c, false, error)) ||
         ((*val || held) &&
          !set_paper(&e->validation, held ? &e->train : &e->val, held, most, batch, error)) ||
         (c->eval.train_batches > 0 &&
          !set_paper(&e->training, &e->train, false, samples_in(c, c->eval.train_batches), batch,
                     error))))
        return false;
    e->basis = basis_of(e);
    return true;
}

void exam_close(Exam *e) {
    dataset_close(&e->train);
    dataset_close(&e->val);
    pair_set_free(&e->validation.pairs);
    pair_set_free(&e->training.pairs);
    flores_exam_close(&e->flores);
}

static bool unmasks(const Model *model) {
    return model->shape.mexma.head.stack.layers > 0;
}

bool exam_purpose(Exam *e, const Model *model, Purpose *purpose, Error *error) {
    const Config *c = e->config;
    *purpose = evaluator_purpose(c, (PairLoad){0});
    if (model->shape.family == FAMILY_GPT) return true;

    PairSet *held = &e->validation.pairs;
    const Dataset *data = e->validation.data;
    if (!model_require_tokenizer(model, error) ||
        (data &&
         !pair_store_check_tokenizer(&data->pairs, model->tokenizer, model->name.text, error)) ||
        ((e->tasks & TASK_VALIDATION) && unmasks(model) && e->flores.config &&
         pair_set_count(held) == 0 &&
         !flores_exam_pairs(&e->flores, model->tokenizer, samples_in(c, c->eval.batches), held,
                            error)))
        return false;
    const int64_t validation = pair_set_most_tokens(held, c->data.seq_len);
    const int64_t training = pair_set_most_tokens(&e->training.pairs, c->data.seq_len);
    const int64_t most = validation > training ? validation : training;
    purpose->pairs = (PairLoad){c->train.batch, most, most};
    purpose->score = unmasks(model) && most > 0;
    return true;
}

static bool take_text(Exam *e, Instance *instance, Pacer *pacer, json_t *results, Error *error) {
    const Paper *held = &e->validation, *seen = &e->training;
    double loss;
    pacer->total = held->chosen.count + seen->chosen.count;
    if (held->data) {
        if (!validate(instance, held->data, &held->chosen, pacer, &loss, error)) return false;
        result_put(results, loss, "val/loss");
        result_put(results, exp(loss), "val/perplexity");
        json_object_set_new(results, "val/tokens",
                            json_integer(held->chosen.count * e->config->data.seq_len));
    }
    if (!seen->data) return true;
    if (!validate(instance, seen->data, &seen->chosen, pacer, &loss, error)) return false;
    result_put(results, loss, "eval/train_loss");
    return true;
}

/* xSIM on held-out pairs, where the same ids count as the same text. */
static bool search_pairs(const Exam *e, const Embedding *embedding, PairScores *scores,
                         double *rate, Error *error) {
    const PairSet *set = &e->validation.pairs;
    const Search search = search_of(e->config);
    const int from = searches_backward(e->config);
    Vectors sides[SIDES] = {0};
    Xsim xsim;
    const bool ok =
        embed_ids(embedding, &set->sides[0], &sides[0], error) &&
        embed_ids(embedding, &set->sides[1], &sides[1], error) &&
        xsim_count(&search, &sides[from], &sides[!from],
                   compares_text(e->config) ? &set->sides[!from] : NULL, NULL, &xsim, error);
    if (ok) *rate = xsim_rate(&xsim);
    if (ok && scores->mined == 0) mine_pairs(set, sides, scores);
    for (int side = 0; side < SIDES; side++) vectors_free(&sides[side]);
    return ok;
}

static bool take_pairs(Exam *e, const Model *model, const Embedding *embedding, json_t *results,
                       Error *error) {
    const Config *c = e->config;
    const Masking masking = masking_of(c, &model->tokenizer->specials, model->tokenizer->size);
    const LossWeights weights = loss_weights(c);
    const PairSet *held = &e->validation.pairs, *seen = &e->training.pairs;
    Pacer *pacer = embedding->pacer;
    pacer->total += SIDES * e->validation.chosen.count +
                    (unmasks(model) ? SIDES * (pair_set_count(held) + pair_set_count(seen)) : 0);

    PairScores scores = {0}, training = {0};
    double rate = NAN;
    if ((unmasks(model) &&
         !(validate_pairs(embedding->model, held, &masking, pacer, &scores, error) &&
           validate_pairs(embedding->model, seen, &masking, pacer, &training, error))) ||
        (e->validation.data && !search_pairs(e, embedding, &scores, &rate, error)))
        return false;
    if (scores.mined > 0) put_pair_scores(results, &scores, &weights);
    if (e->validation.data) result_put(results, rate, "val/xsim");
    if (training.mined > 0) result_put(results, pair_loss(&training, &weights), "eval/train_loss");
    return true;
}

bool exam_take(Exam *e, Tasks tasks, const Model *model, Instance *instance, Pacer *pacer,
               json_t *results, Error *error) {
    const bool validates = tasks & TASK_VALIDATION,
               flores = (tasks & TASK_FLORES) && e->flores.config;
    Embedding embedding = {instance, model->tokenizer, .pacer = pacer};
    pacer->total = flores ? flores_exam_size(&e->flores) : 0;
    const bool ok = model->shape.family == FAMILY_GPT
                        ? !validates || take_text(e, instance, pacer, results, error)
                        : pooling_read(&embedding.pooling, model, error) &&
                              (!validates || take_pairs(e, model, &embedding, results, error)) &&
                              (!flores || flores_exam_take(&e->flores, &embedding, results, error));
    pooling_free(&embedding.pooling);
    ticker_end(&pacer->ticker);
    return ok;
}

double exam_score(const json_t *results) {
    return json_get_real(results, json_object_get(results, "xsim/average") ? "xsim/average"
                                  : json_object_get(results, "val/xsim")   ? "val/xsim"
                                                                           : "val/loss");
}
