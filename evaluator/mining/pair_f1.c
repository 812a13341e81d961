#include "evaluator/mining/pair_f1.h"

#include "evaluator/mining/f1.h"
#include "evaluator/mining/retrieval.h"
#include "evaluator/mining/sentence_set.h"

/* Also gives each pair the row that its sentence ends up in. */
static bool drop_repeats(const Rows *sentences, Vectors *vectors, const PairList *pairs, int side,
                         Error *error) {
    SCOPED(sentence_set_free) SentenceSet distinct = {0};
    for (size_t i = 0; i < rows_count(sentences); i++) {
        int32_t *row = &pair_list_at(pairs, i)->rows[side];
        if (!sentence_set_add(&distinct, rows_at(sentences, i), row, error)) return false;
        memmove(vector_at(vectors, *row), vector_at(vectors, (int64_t)i),
                (size_t)vectors->width * sizeof(float));
    }
    vectors->rows = sentence_set_count(&distinct);
    return true;
}

bool mining_put_pair_f1(json_t *results, const Search *search, const Rows sides[SIDES],
                        Vectors vectors[SIDES], Error *error) {
    SCOPED(pair_list_free) PairList gold = {0};
    SCOPED(pair_list_free) PairList mined = {0};
    SCOPED(nearest_free) Nearest nearest = {0};
    for (size_t i = 0; i < rows_count(&sides[0]); i++)
        if (!pair_list_add(&gold, (ScoredPair){0}, error)) return false;
    for (int side = 0; side < SIDES; side++)
        if (!drop_repeats(&sides[side], &vectors[side], &gold, side, error)) return false;
    if (!search_nearest(search, vectors, &nearest, error) ||
        !retrieve_pairs(&nearest, search->margin, RETRIEVAL_MAX, &mined, error))
        return false;
    mining_put_f1(results, &mined, &gold);
    return true;
}
