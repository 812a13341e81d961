#include "evaluator/flores_eval.h"

#include "common/base/hash.h"
#include "common/base/list.h"
#include "common/base/number.h"
#include "common/data/readers/flores.h"
#include "common/data/stores/holdout.h"
#include "common/data/stores/pair_store.h"
#include "evaluator/results.h"
#include "evaluator/xsim.h"

bool flores_exam_open(FloresExam *exam, const Config *c, Error *error) {
    *exam = (FloresExam){c};
    if (!flores_languages(c->eval.flores, c->eval.split, c->eval.languages, &exam->languages,
                          error) ||
        !flores_read(c->eval.flores, c->eval.split, FLORES_PIVOT, &exam->english, error))
        return false;
    exam->lines = (int64_t)rows_count(&exam->english);
    if (!*c->eval.augmented) return true;
    if (!(exam->alterations = alterations_read(c->eval.augmented, c->eval.direction, error)))
        return false;
    for (void *at = json_object_iter(exam->alterations); at;
         at = json_object_iter_next(exam->alterations, at))
        rows_add(&exam->english, bytes_of(json_object_iter_key(at)));
    return rows_check(&exam->english, error);
}

void flores_exam_close(FloresExam *exam) {
    buffer_free(&exam->languages);
    rows_free(&exam->english);
    json_decref(exam->alterations);
}

static int64_t language_count(const FloresExam *exam) {
    return (int64_t)list_count(buffer_text(&exam->languages));
}

int64_t flores_exam_size(const FloresExam *exam) {
    return (int64_t)rows_count(&exam->english) + exam->lines * language_count(exam);
}

static bool add_lines(const FloresExam *exam, const char *language, const Tokenizer *tokenizer,
                      int64_t most, Rows *ids, Error *error) {
    Rows lines = {0};
    bool ok = flores_read(exam->config->eval.flores, "dev", language, &lines, error);
    const Selection chosen = selection_of((Holdout){(int64_t)rows_count(&lines)}, false, most);
    for (int64_t i = 0; ok && i < chosen.count; i++) {
        ok = tokenizer_encode_sentence(tokenizer, rows_at(&lines, (size_t)selection_at(&chosen, i)),
                                       LONGEST_SENTENCE, &ids->data, error);
        rows_end(ids);
    }
    rows_free(&lines);
    return ok && rows_check(ids, error);
}

bool flores_exam_pairs(const FloresExam *exam, const Tokenizer *tokenizer, int64_t most,
                       PairSet *set, Error *error) {
    const char *rest = buffer_text(&exam->languages);
    const int64_t batches = most / language_count(exam) / set->batch,
                  each = (batches > 0 ? batches : 1) * set->batch;
    Buffer checked = {0};
    bool ok = flores_languages(exam->config->eval.flores, "dev", rest, &checked, error);
    buffer_free(&checked);
    for (Path language; ok && list_next(&rest, &language);)
        ok = add_lines(exam, language.text, tokenizer, each, &set->sides[0], error) &&
             add_lines(exam, FLORES_PIVOT, tokenizer, each, &set->sides[1], error);
    set->group = pair_set_count(set) / language_count(exam);
    return ok;
}

static bool score_language(const FloresExam *exam, const Embedding *embedding,
                           const Vectors *english, const char *language, Xsim *xsim,
                           uint64_t *input, Error *error) {
    const Config *c = exam->config;
    const Search search = search_of(c);
    const bool by_text = compares_text(c) || exam->alterations;
    Rows lines = {0};
    Vectors own = {0};
    const bool ok =
        flores_read(c->eval.flores, c->eval.split, language, &lines, error) &&
        ((int64_t)rows_count(&lines) == exam->lines ||
         FAIL(error, BAD_INPUT, "FLORES's %s has changed while it was in use", language)) &&
        embed_texts(embedding, &lines, &own, error) &&
        (searches_backward(c)
             ? xsim_count(&search, english, &own, by_text ? &lines : NULL, NULL, xsim, error)
             : xsim_count(&search, &own, english, by_text ? &exam->english : NULL,
                          exam->alterations, xsim, error));
    *input = hash_bytes(buffer_bytes(&lines.data), *input);
    vectors_free(&own);
    rows_free(&lines);
    return ok;
}

bool flores_exam_take(const FloresExam *exam, const Embedding *embedding, json_t *results,
                      Error *error) {
    const Config *c = exam->config;
    Vectors english = {0};
    bool ok = embed_texts(embedding, &exam->english, &english, error);
    double sum = 0;
    uint64_t input = hash_bytes(buffer_bytes(&exam->english.data), 0);
    const char *rest = buffer_text(&exam->languages);
    for (Path language; ok && list_next(&rest, &language);) {
        Xsim xsim = {0};
        ok = score_language(exam, embedding, &english, language.text, &xsim, &input, error);
        sum += xsim_rate(&xsim);
        result_put(results, xsim_rate(&xsim), "xsim/%s", language.text);
        for (void *at = json_object_iter(xsim.types); at;
             at = json_object_iter_next(xsim.types, at))
            json_object_set(
                results,
                path_format("xsim_errors/%s/%s", language.text, json_object_iter_key(at)).text,
                json_object_iter_value(at));
        json_decref(xsim.types);
    }
    result_put(results, sum / (double)language_count(exam), "xsim/average");
    json_object_set_new(results, "xsim/protocol",
                        json_sprintf("FLORES-200 %s, %s " FLORES_PIVOT ", %s margin, k=%d, by %s%s",
                                     c->eval.split, searches_backward(c) ? "from" : "into",
                                     c->eval.margin, (int)c->eval.k,
                                     exam->alterations ? "text" : c->eval.compare,
                                     exam->alterations ? ", xSIM++" : ""));
    json_object_set_new(results, "xsim/input", json_string(label_hash(input).text));
    vectors_free(&english);
    return ok;
}
