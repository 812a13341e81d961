/* The evaluation of sentence pairs: the objective's losses, how often a sentence finds its
 * translation, and xSIM on held-out pairs and on FLORES. */
#include "common/base/hash.h"
#include "common/base/number.h"
#include "common/checkpoint/model_load.h"
#include "evaluator/eval_suite.h"
#include "evaluator/mining/pair_f1.h"
#include "evaluator/mistakes.h"
#include "evaluator/results.h"

#include <math.h>

static bool read_pairs(EvalSet *set, int64_t batch, Error *error) {
    PairSet *pairs = &set->pairs;
    *pairs = (PairSet){.group = set->chosen.count, .batch = batch};
    for (int64_t i = 0; i < set->chosen.count; i++) {
        PairStore *store = &set->data->pairs;
        Bytes sequences[MOST_SEQUENCES];
        if (!pair_store_read_all(store, selection_at(&set->chosen, i), sequences, error))
            return false;
        for (int side = 0; side < SIDES; side++) rows_add(&pairs->sides[side], sequences[side]);
        if (store->wanted.kind == EXTRA_TEACHER) rows_add(&pairs->teacher, sequences[SIDES]);
    }
    return rows_check(&pairs->sides[0], error) && rows_check(&pairs->sides[1], error) &&
           rows_check(&pairs->teacher, error);
}

static uint64_t hash_search(const Config *c, uint64_t seed) {
    const Label search = label_format("%s %s %s %d", c->eval.margin, c->eval.direction,
                                      c->eval.compare, (int)c->eval.k);
    return hash_bytes(bytes_of(search.text), seed);
}

static bool open_pairs(EvalSuite *e, Error *error) {
    const Config *c = e->config;
    if ((tasks_use_flores(c, e->tasks) && !flores_eval_open(&e->flores, c, error)) ||
        !read_pairs(&e->validation, config_eval_batch(c), error) ||
        !read_pairs(&e->training, config_eval_batch(c), error))
        return false;
    e->validation.pairs.by_text = compares_text(c);
    if (e->flores.config)
        e->basis = hash_bytes(buffer_bytes(&e->flores.languages),
                              hash_bytes(buffer_bytes(&e->flores.english.data), 0));
    e->basis = hash_search(c, e->basis);
    return true;
}

/* With no pairs of its own, validation takes those of FLORES, which no teacher reads. */
static bool plan_pairs(EvalSuite *e, const ModelFiles *stored, Workload *workload, Error *error) {
    const Config *c = e->config;
    PairSet *held_out = &e->validation.pairs;
    const Dataset *data = e->validation.data;
    const bool has_loss = model_has_loss(&stored->config);
    if (!model_require_tokenizer(stored, error) ||
        (data &&
         !pair_store_check_tokenizer(&data->pairs, stored->tokenizer, stored->name.text, error)) ||
        ((e->tasks & TASK_VALIDATION) && has_loss && !stored->config.teacher && e->flores.config &&
         pair_set_count(held_out) == 0 &&
         !flores_eval_pairs(&e->flores, stored, samples_in(c, c->eval.batches), held_out, error)))
        return false;
    const int64_t validation = pair_set_most_tokens(held_out, c->data.seq_len);
    const int64_t training = pair_set_most_tokens(&e->training.pairs, c->data.seq_len);
    const int64_t most = validation > training ? validation : training;
    workload->batch =
        (BatchSize){.samples = config_eval_batch(c), .usual_tokens = most, .most_tokens = most};
    workload->score = has_loss && most > 0;
    return true;
}

/* The mistakes are for the report of a run, and would crowd what `millrace eval` prints. */
static bool is_logged(const EvalRun *run) {
    return run->progress->metrics != NULL;
}

/* Adds the worst mistakes, and a hash that tells the report which val/xsim it may compare. */
static bool log_search(const EvalSuite *e, const XsimPicks *picks, const SearchedRows *rows,
                       json_t *results, Error *error) {
    const uint64_t input =
        hash_bytes(buffer_bytes(&rows->queries->data),
                   hash_bytes(buffer_bytes(&rows->candidates->data), hash_search(e->config, 0)));
    results_put(results, json_string(label_hash(input).text), "eval/input");
    SCOPED(mistakes_free) Mistakes mistakes = {.searches = 1};
    mistakes_add(&mistakes, picks, rows);
    return mistakes_put(&mistakes, "validation", results, error);
}

static bool embed_side(const EvalSuite *e, const EvalRun *run, int side, Vectors *vectors,
                       Error *error) {
    const char *prompt = side == 0 ? e->config->data.src_prompt : e->config->data.trg_prompt;
    SCOPED(embedder_close) Embedder embedder = {0};
    return embedder_open(&embedder, run->stored, prompt, run->model, run->progress, error) &&
           embed_ids(&embedder, &e->validation.pairs.sides[side],
                     has_prompts(&e->validation.data->summary.pairs.columns), vectors, error);
}

/* xSIM on held-out pairs, where the same ids count as the same text. */
static bool search_pairs(const EvalSuite *e, const EvalRun *run, PairScores *scores, double *rate,
                         Error *error) {
    const PairSet *set = &e->validation.pairs;
    const Search search = search_of(e->config);
    const int from = searches_backward(e->config);
    Vectors sides[SIDES] = {0};
    SCOPED(xsim_picks_free)
    XsimPicks picks = {.queries = &sides[from], .candidates = &sides[!from]};
    const SearchedRows rows = {.language = "",
                               .queries = &set->sides[from],
                               .candidates = &set->sides[!from],
                               .tokenizer = run->stored->tokenizer};
    Xsim xsim;
    bool ok =
        embed_side(e, run, 0, &sides[0], error) && embed_side(e, run, 1, &sides[1], error) &&
        xsim_search(&search, &picks, error) &&
        xsim_score(&picks, compares_text(e->config) ? rows.candidates : NULL, NULL, &xsim, error) &&
        (!is_logged(run) || log_search(e, &picks, &rows, run->results, error));
    if (ok) *rate = xsim_rate(&xsim);
    if (ok && scores->mined == 0) mine_pairs(set, sides, scores);
    if (ok && run->mines) ok = mining_put_pair_f1(run->results, &search, set->sides, sides, error);
    for (int side = 0; side < SIDES; side++) vectors_free(&sides[side]);
    return ok;
}

static bool validate(EvalSuite *e, const EvalRun *run, Error *error) {
    const Config *c = e->config;
    const Objective *objective = run->model->config.objective;
    const Tokenizer *tokenizer = run->stored->tokenizer;
    const Masking masking = masking_of(c, &tokenizer->specials, tokenizer->size);
    const PairSet *held_out = &e->validation.pairs, *trained = &e->training.pairs;
    const bool has_loss = model_has_loss(&run->model->config);
    run->progress->total +=
        SIDES * e->validation.chosen.count +
        (has_loss ? SIDES * (pair_set_count(held_out) + pair_set_count(trained)) : 0);

    PairScores scores = {0}, training = {0};
    double rate = NAN;
    if ((has_loss &&
         !(validate_pairs(run->model, held_out, &masking, run->progress, &scores, error) &&
           validate_pairs(run->model, trained, &masking, run->progress, &training, error))) ||
        (e->validation.data && !search_pairs(e, run, &scores, &rate, error)))
        return false;
    if (scores.losses.counts.tokens > 0)
        results_put_losses(run->results, objective, c, &scores.losses);
    if (scores.mined > 0) put_accuracies(run->results, &scores);
    if (e->validation.data) results_put(run->results, json_finite(rate), "val/xsim");
    if (training.losses.counts.tokens > 0)
        results_put(run->results, json_finite(weighted_loss(objective, c, &training.losses)),
                    "eval/train_loss");
    return true;
}

static bool run_pairs(EvalSuite *e, const EvalRun *run, Error *error) {
    const bool flores = (run->tasks & TASK_FLORES) && e->flores.config;
    SCOPED(embedder_close) Embedder embedder = {0};
    run->progress->total = flores ? flores_eval_size(&e->flores) : 0;
    return (!(run->tasks & TASK_VALIDATION) || validate(e, run, error)) &&
           (!flores ||
            (embedder_open(&embedder, run->stored, "auto", run->model, run->progress, error) &&
             flores_eval_run(&e->flores, &embedder, is_logged(run), run->results, error)));
}

const Evaluation pair_evaluation = {.open = open_pairs, .plan = plan_pairs, .run = run_pairs};
