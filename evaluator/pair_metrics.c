#include "evaluator/pair_metrics.h"

#include "common/base/random.h"
#include "evaluator/results.h"

#include <math.h>

void pair_set_free(PairSet *set) {
    for (int side = 0; side < SIDES; side++) rows_free(&set->sides[side]);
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

void mine_batch(PairScores *scores, const Vectors *sources, const Vectors *targets) {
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
                ahead += cosine > right || (cosine == right && j < i);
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
        mine_batch(scores, &sources, &targets);
    }
}

bool score_samples(Instance *model, const Samples *samples, PairScores *scores, Error *error) {
    Device *device = model->parameters->device;
    const StepState zeros = {0};
    StepState sums;
    Vectors embeddings = {0};
    if (!vectors_resize(&embeddings, SIDES * samples->count, model->mexma.head.shape.width, error))
        return false;
    device->ops->upload(device, QUEUE_COMPUTE, model->state, &zeros, sizeof zeros);
    mexma_pass_load(&model->pairs, &model->mexma, samples, 0, 0);
    /* As means over one, the terms are plain sums. */
    mexma_run(&model->mexma, &model->pairs, &(LossWeights){0}, &(PairCounts){1, 1, {1, 1}},
              model->state);
    device->ops->download(device, QUEUE_COMPUTE, &sums, model->state, sizeof sums);
    const bool ok = download_vectors(device, model->pairs.embeddings, &embeddings, error) &&
                    device_finish(device, error);
    if (ok) {
        const Vectors sources = vectors_part(&embeddings, 0, samples->count);
        const Vectors targets = vectors_part(&embeddings, samples->count, samples->count);
        mine_batch(scores, &sources, &targets);
        count_pairs(samples, &scores->counts);
        for (int t = 0; t < LOSS_TERMS; t++) scores->terms[t] += sums.term_sums[t];
    }
    vectors_free(&embeddings);
    return ok;
}

bool validate_pairs(Instance *model, const PairSet *set, const Masking *masking, Pacer *pacer,
                    PairScores *scores, Error *error) {
    SampleBuffers buffers = {0};
    bool ok = true;
    for (int64_t first = 0, size; ok && first < pair_set_count(set); first += size) {
        size = batch_size_at(set, first);
        samples_clear(&buffers);
        for (size_t i = (size_t)first; ok && i < (size_t)(first + size); i++)
            ok = samples_add_pair(&buffers, masking,
                                  (Bytes[]){rows_at(&set->sides[0], i), rows_at(&set->sides[1], i)},
                                  random_at(STREAM_MASK, i), error);
        const Samples samples = samples_of(&buffers, size);
        ok = ok && score_samples(model, &samples, scores, error) &&
             pacer_advance(pacer, SIDES * size, error);
    }
    samples_free(&buffers);
    return ok;
}

static double mean_term(const PairScores *s, int term) {
    const int64_t count = term < SIDES ? s->counts.targets[term] : s->counts.pairs;
    return count > 0 ? s->terms[term] / (double)count : 0;
}

double pair_loss(const PairScores *scores, const LossWeights *weights) {
    double loss = 0;
    for (int t = 0; t < LOSS_TERMS; t++) loss += term_weight(weights, t) * mean_term(scores, t);
    return loss;
}

void put_pair_scores(json_t *results, const PairScores *s, const LossWeights *weights) {
    if (s->counts.pairs > 0) result_put(results, pair_loss(s, weights), "val/loss");
    for (int t = 0; s->counts.pairs > 0 && t < LOSS_TERMS; t++)
        result_put(results, mean_term(s, t), "val/%s", mexma_term_names[t]);
    for (int depth = 0; depth < 2; depth++) {
        const char *name = depth == 0 ? "accuracy" : "top3_accuracy";
        const double forward = (double)s->hits[depth][0] / (double)s->mined;
        const double backward = (double)s->hits[depth][1] / (double)s->mined;
        result_put(results, (forward + backward) / 2, "val/%s", name);
        result_put(results, forward, "val/src_to_trg_%s", name);
        result_put(results, backward, "val/trg_to_src_%s", name);
    }
    json_object_set_new(results, "val/pairs", json_integer(s->mined));
}
