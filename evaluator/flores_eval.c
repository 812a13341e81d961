#include "evaluator/flores_eval.h"

#include "common/base/hash.h"
#include "common/base/list.h"
#include "common/base/number.h"
#include "common/data/formats/pair_settings.h"
#include "common/data/readers/flores.h"
#include "common/data/stores/holdout.h"
#include "common/data/stores/pair_store.h"
#include "evaluator/mistakes.h"
#include "evaluator/results.h"

bool flores_eval_open(FloresEval *flores, const Config *c, Error *error) {
    *flores = (FloresEval){.config = c};
    if (!flores_languages(c->eval.flores, c->eval.split, c->eval.languages, &flores->languages,
                          error) ||
        !flores_read(c->eval.flores, c->eval.split, FLORES_PIVOT, &flores->english, error))
        return false;
    flores->edition = flores_edition(c->eval.flores, c->eval.split);
    flores->lines = (int64_t)rows_count(&flores->english);
    if (!*c->eval.augmented) return true;
    if (!(flores->alterations = xsim_alterations_read(c->eval.augmented, c->eval.direction, error)))
        return false;
    for (void *at = json_object_iter(flores->alterations); at;
         at = json_object_iter_next(flores->alterations, at))
        rows_add(&flores->english, bytes_of(json_object_iter_key(at)));
    return rows_check(&flores->english, error);
}

void flores_eval_close(FloresEval *flores) {
    buffer_free(&flores->languages);
    rows_free(&flores->english);
    json_decref(flores->alterations);
}

static int64_t language_count(const FloresEval *flores) {
    return (int64_t)list_count(buffer_text(&flores->languages));
}

int64_t flores_eval_size(const FloresEval *flores) {
    return (int64_t)rows_count(&flores->english) + flores->lines * language_count(flores);
}

static bool add_lines(const FloresEval *flores, const char *language, const Tokenizer *tokenizer,
                      const char *prompt, int64_t most, Rows *ids, Error *error) {
    SCOPED(rows_free) Rows lines = {0};
    SCOPED(buffer_free) Buffer text = {0};
    bool ok = flores_read(flores->config->eval.flores, "dev", language, &lines, error);
    const Selection chosen =
        selection_of((Holdout){.samples = (int64_t)rows_count(&lines)}, false, most);
    for (int64_t i = 0; ok && i < chosen.count; i++) {
        const Bytes line = rows_at(&lines, (size_t)selection_at(&chosen, i));
        buffer_clear(&text);
        buffer_append(&text, prompt, strlen(prompt));
        buffer_append(&text, line.data, line.size);
        ok = buffer_check(&text, error) &&
             tokenizer_encode_sentence(tokenizer, &(Passage){.text = buffer_bytes(&text)},
                                       LONGEST_SENTENCE, &ids->data, error);
        rows_end(ids);
    }
    return ok && rows_check(ids, error) &&
           tokenizer_check_ids(tokenizer, buffer_bytes(&ids->data), flores->config->model.vocab,
                               error);
}

bool flores_eval_pairs(const FloresEval *flores, const ModelFiles *model, int64_t most,
                       PairSet *set, Error *error) {
    const char *rest = buffer_text(&flores->languages);
    const int64_t batches = most / language_count(flores) / set->batch,
                  each = (batches > 0 ? batches : 1) * set->batch;
    SCOPED(buffer_free) Buffer checked = {0};
    PairSettings settings = {0};
    const ShortText *prompts = settings.columns.prompts;
    bool ok = flores_languages(flores->config->eval.flores, "dev", rest, &checked, error) &&
              pair_settings_add_prompts(&settings, model, flores->config, error);
    for (Path language; ok && list_next(&rest, &language);)
        ok = add_lines(flores, language.text, model->tokenizer, prompts[0].text, each,
                       &set->sides[0], error) &&
             add_lines(flores, FLORES_PIVOT, model->tokenizer, prompts[1].text, each,
                       &set->sides[1], error);
    set->group = pair_set_count(set) / language_count(flores);
    return ok;
}

static bool score_language(const FloresEval *flores, const Embedder *embedder,
                           const Vectors *english, const char *language, Xsim *xsim,
                           Mistakes *mistakes, uint64_t *input, Error *error) {
    const Config *c = flores->config;
    const Search search = search_of(c);
    const bool by_text = compares_text(c) || flores->alterations, backward = searches_backward(c);
    SCOPED(rows_free) Rows lines = {0};
    SCOPED(vectors_free) Vectors own = {0};
    SCOPED(xsim_picks_free)
    XsimPicks picks = {.queries = backward ? english : &own,
                       .candidates = backward ? &own : english};
    const SearchedRows rows = {.language = language,
                               .queries = backward ? &flores->english : &lines,
                               .candidates = backward ? &lines : &flores->english};
    const bool ok =
        flores_read(c->eval.flores, c->eval.split, language, &lines, error) &&
        ((int64_t)rows_count(&lines) == flores->lines ||
         FAIL(error, BAD_INPUT, "FLORES's %s has changed while it was in use", language)) &&
        embed_texts(embedder, &lines, &own, error) && xsim_search(&search, &picks, error) &&
        xsim_score(&picks, by_text ? rows.candidates : NULL, backward ? NULL : flores->alterations,
                   xsim, error);
    if (ok) mistakes_add(mistakes, &picks, &rows);
    *input = hash_bytes(buffer_bytes(&lines.data), *input);
    return ok;
}

bool flores_eval_run(const FloresEval *flores, const Embedder *embedder, bool with_mistakes,
                     json_t *results, Error *error) {
    const Config *c = flores->config;
    SCOPED(vectors_free) Vectors english = {0};
    SCOPED(mistakes_free) Mistakes mistakes = {.searches = language_count(flores)};
    bool ok = embed_texts(embedder, &flores->english, &english, error);
    double sum = 0;
    uint64_t input = hash_bytes(buffer_bytes(&flores->english.data), 0);
    const char *rest = buffer_text(&flores->languages);
    for (Path language; ok && list_next(&rest, &language);) {
        Xsim xsim = {0};
        ok = score_language(flores, embedder, &english, language.text, &xsim, &mistakes, &input,
                            error);
        sum += xsim_rate(&xsim);
        results_put(results, json_finite(xsim_rate(&xsim)), "xsim/%s", language.text);
        for (void *at = json_object_iter(xsim.types); at;
             at = json_object_iter_next(xsim.types, at))
            results_put(results, json_incref(json_object_iter_value(at)), "xsim_errors/%s/%s",
                        language.text, json_object_iter_key(at));
        json_decref(xsim.types);
    }
    results_put(results, json_finite(sum / (double)language_count(flores)), "xsim/average");
    json_object_set_new(results, "xsim/protocol",
                        json_sprintf("%s %s, %s " FLORES_PIVOT ", %s margin, k=%d, by %s%s",
                                     flores->edition, c->eval.split,
                                     searches_backward(c) ? "from" : "into", c->eval.margin,
                                     (int)c->eval.k, flores->alterations ? "text" : c->eval.compare,
                                     flores->alterations ? ", xSIM++" : ""));
    json_object_set_new(results, "xsim/input", json_string(label_hash(input).text));
    return ok && (!with_mistakes || mistakes_put(&mistakes, "flores", results, error));
}
