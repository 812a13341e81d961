#include "evaluator/xsim.h"

#include "common/base/text.h"

Search search_of(const Config *c) {
    return (Search){
        .margin = margin_named(c->eval.margin), .k = c->eval.k, .threads = config_threads(c)};
}

static bool count_type(json_t *types, const json_t *alterations, Bytes picked, Bytes right,
                       Error *error) {
    char *key = strndup(picked.data, picked.size);
    const json_t *entry = key ? json_object_get(alterations, key) : NULL;
    const bool altered =
        entry && bytes_same(text_trim(bytes_of(json_get_text(entry, "src"))), right);
    const char *type = altered ? json_get_text(entry, "errtype") : "Misaligned";
    free(key);
    return json_object_set_new(types, type, json_integer(json_get_integer(types, type) + 1)) == 0 ||
           FAIL_MEMORY(error);
}

/* Every kind is listed, so that scores have the same names each time. */
static json_t *list_types(json_t *alterations) {
    json_t *types = json_pack("{si}", "Misaligned", 0);
    for (void *at = json_object_iter(alterations); at; at = json_object_iter_next(alterations, at))
        json_object_set_new(types, json_get_text(json_object_iter_value(at), "errtype"),
                            json_integer(0));
    return types;
}

bool xsim_search(const Search *search, XsimPicks *p, Error *error) {
    p->rows = calloc((size_t)p->queries->rows, sizeof *p->rows);
    vectors_normalise(p->queries);
    vectors_normalise(p->candidates);
    return p->rows ? search_best(search, p->queries, p->candidates, p->rows, error)
                   : FAIL_MEMORY(error);
}

void xsim_picks_free(XsimPicks *p) {
    free(p->rows);
}

bool xsim_score(const XsimPicks *p, const Rows *texts, json_t *alterations, Xsim *result,
                Error *error) {
    *result =
        (Xsim){.total = p->queries->rows, .types = alterations ? list_types(alterations) : NULL};
    bool ok = true;
    for (int64_t i = 0; ok && i < result->total; i++) {
        const int64_t pick = p->rows[i];
        const Bytes picked = texts && pick >= 0 ? rows_at(texts, (size_t)pick) : bytes_of("");
        if (pick == i || (texts && pick >= 0 && bytes_same(picked, rows_at(texts, (size_t)i))))
            continue;
        result->errors++;
        if (texts && alterations)
            ok = count_type(result->types, alterations, picked, rows_at(texts, (size_t)i), error);
    }
    return ok;
}

bool xsim_count(const Search *search, const Vectors *queries, const Vectors *candidates,
                const Rows *texts, json_t *alterations, Xsim *result, Error *error) {
    SCOPED(xsim_picks_free) XsimPicks picks = {.queries = queries, .candidates = candidates};
    *result = (Xsim){0};
    return xsim_search(search, &picks, error) &&
           xsim_score(&picks, texts, alterations, result, error);
}
