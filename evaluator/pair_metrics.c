#include "evaluator/pair_metrics.h"

#include "common/base/random.h"
#include "evaluator/results.h"

#include <math.h>

void pair_set_free(PairSet *set) {
    for (int side = 0; side < SIDES; side++) rows_free(&set->sides[side]);
    rows_free(&set->teacher);
}

static int64_t batch_size_at(const PairSet *set, int64_t first) {
    const int64_t left = set->group - first % set->group;
    return left < set->batch ? left : set->batch;
}

int64_t pair_set_most_tokens(const PairSet *set, int64_t seq_len) {
    int64_t most = 0;
    for (int64_t first = 0, size; first < pair_set_count(set); first += size) {
        int64_t tokens = 0;
        size = batch_size_at(set, first);
        for (int64_t s = SIDES * first; s < SIDES * (first + size); s++) {
            const int64_t length = id_count(rows_at(&set->sides[s % SIDES], (size_t)s / SIDES));
            tokens += length < seq_len ? length : seq_len;
        }
        if (tokens > most) most = tokens;
    }
    return most;
}

static bool same_sentence(const PairSet *set, int side, int64_t a, int64_t b) {
    return bytes_same(rows_at(&set->sides[side], (size_t)a), rows_at(&set->sides[side], (size_t)b));
}

/* Adds the embeddings of the batch that starts at pair `first` to the hits, and normalises them. */
static void mine_batch(PairScores *scores, const PairSet *set, int64_t first,
                       const Vectors *sources, const Vectors *targets) {
    const Vectors *sides[SIDES] = {sources, targets};
    const int64_t count = sources->rows, width = sources->width;
    vectors_normalise(sources);
    vectors_normalise(targets);
    scores->mined += count;
    for (int side = 0; side < SIDES; side++)
        for (int64_t i = 0; i < count; i++) {
            const float *query = vector_at(sides[side], i);
            const double right = vector_dot(query, vector_at(sides[!side], i), width);
            int ahead = isfinite(right) ? 0 : 3;
            for (int64_t j = 0; j < count && ahead < 3; j++) {
                const double cosine = vector_dot(query, vector_at(sides[!side], j), width);
                ahead += (cosine > right || (cosine == right && j < i)) &&
                         !(set->by_text && same_sentence(set, !side, first + i, first + j));
            }
            scores->hits[0][side] += ahead < 1;
            scores->hits[1][side] += ahead < 3;
        }
}

void mine_pairs(const PairSet *set, const Vectors sides[SIDES], PairScores *scores) {
    for (int64_t first = 0, size; first < pair_set_count(set); first += size) {
        size = batch_size_at(set, first);
        const Vectors sources = vectors_part(&sides[0], first, size),
                      targets = vectors_part(&sides[1], first, size);
        mine_batch(scores, set, first, &sources, &targets);
    }
}

bool score_samples(Model *model, const Samples *samples, const PairSet *set, int64_t first,
                   PairScores *scores, Error *error) {
    if (!objective_evaluate(model, samples, &scores->losses, error)) return false;
    if (!scores->losses.embeddings) return true;
    SCOPED(vectors_free) Vectors both = {0};
    if (!vectors_resize(&both, SIDES * samples->count, scores->losses.width, error) ||
        !download_vectors(model->parameters.device, scores->losses.embeddings, &both, error))
        return false;
    const Vectors sources = vectors_part(&both, 0, samples->count);
    const Vectors targets = vectors_part(&both, samples->count, samples->count);
    mine_batch(scores, set, first, &sources, &targets);
    return true;
}

bool validate_pairs(Model *model, const PairSet *set, const Masking *masking,
                    EvalProgress *progress, PairScores *scores, Error *error) {
    SCOPED(samples_free) SampleBuffers buffers = {0};
    bool ok = true;
    for (int64_t first = 0, size; ok && first < pair_set_count(set); first += size) {
        size = batch_size_at(set, first);
        samples_clear(&buffers);
        for (size_t i = (size_t)first; ok && i < (size_t)(first + size); i++)
            ok = samples_add_pair(&buffers, masking,
                                  (Bytes[]){rows_at(&set->sides[0], i), rows_at(&set->sides[1], i)},
                                  random_at(STREAM_MASK, i), error) &&
                 (rows_count(&set->teacher) == 0 ||
                  samples_add_extra(&buffers, rows_at(&set->teacher, i), error));
        const Samples samples = samples_of(&buffers, size);
        ok = ok && score_samples(model, &samples, set, first, scores, error) &&
             eval_progress_advance(progress, SIDES * size, error);
    }
    return ok;
}

void put_accuracies(json_t *results, const PairScores *s) {
    for (int depth = 0; depth < 2; depth++) {
        const char *name = depth == 0 ? "accuracy" : "top3_accuracy";
        const double forward = (double)s->hits[depth][0] / (double)s->mined;
        const double backward = (double)s->hits[depth][1] / (double)s->mined;
        results_put(results, json_finite((forward + backward) / 2), "val/%s", name);
        results_put(results, json_finite(forward), "val/src_to_trg_%s", name);
        results_put(results, json_finite(backward), "val/trg_to_src_%s", name);
    }
    results_put(results, json_integer(s->mined), "val/pairs");
}
