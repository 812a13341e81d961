#include "evaluator/embedding.h"

#include "common/base/text.h"
#include "common/data/formats/masking.h"

#include <math.h>
#include <utf8proc.h>

bool download_vectors(Device *device, const void *from, const Vectors *to, Error *error) {
    const size_t count = (size_t)(to->rows * to->width);
    void *stored =
        device->element_size < sizeof(float) ? malloc(count * device->element_size) : to->values;
    if (!stored) return FAIL_MEMORY(error);
    device->ops->download(device, QUEUE_COMPUTE, stored, from, count * device->element_size);
    const bool ok = device_finish(device, error);
    if (stored == to->values) return ok;
    precision_to_float(device->precision, to->values, stored, count);
    free(stored);
    return ok;
}

/* Leaves the result in the first row. */
static void pool_rows(const Pooling *p, const Vectors *tokens) {
    float *pooled = tokens->values;
    for (int64_t r = 1; r < tokens->rows; r++) {
        const float *row = vector_at(tokens, r);
        for (int64_t c = 0; c < tokens->width; c++)
            pooled[c] = p->mode == POOL_MAX ? fmaxf(pooled[c], row[c]) : pooled[c] + row[c];
    }
    for (int64_t c = 0; p->mode == POOL_MEAN && c < tokens->width; c++)
        pooled[c] /= (float)tokens->rows;
}

static void finish_vector(const Pooling *p, const Vectors *tokens, const Vectors *out) {
    pool_rows(p, tokens);
    for (int64_t c = 0; c < p->width; c++) {
        const double value = p->weight ? p->bias[c] + vector_dot(p->weight + c * tokens->width,
                                                                 tokens->values, tokens->width)
                                       : tokens->values[c];
        out->values[c] = (float)(p->tanh ? tanh(value) : value);
    }
    if (p->normalise) vectors_normalise(out);
}

/* Runs the batch, whose first sentence is this row of the vectors. */
static bool run_batch(const Embedder *e, const Vectors *room, const Vectors *vectors, int64_t first,
                      Error *error) {
    Model *model = e->model;
    const Batch *batch = model->embedding.batch;
    const bool every_token = e->pooling.mode != POOL_FIRST;
    const Vectors rows = vectors_part(room, 0, every_token ? batch->rows : batch->sequences);
    const void *states =
        inference_states(&model->embedding, &model->parameters, &model->transformer, !every_token);
    if (!download_vectors(model->parameters.device, states, &rows, error)) return false;
    for (int64_t i = 0; i < batch->sequences; i++) {
        const int32_t *span = batch->offsets + i;
        const Vectors tokens = every_token ? vectors_part(&rows, span[0], span[1] - span[0])
                                           : vectors_part(&rows, i, 1);
        const Vectors out = vectors_part(vectors, first + i, 1);
        finish_vector(&e->pooling, &tokens, &out);
    }
    return eval_progress_advance(e->progress, batch->sequences, error);
}

bool embed_ids(const Embedder *e, const Rows *sentences, Vectors *vectors, Error *error) {
    const TransformerConfig *encoder = &e->model->config.transformer;
    Batch *batch = e->model->embedding.batch;
    const int64_t count = (int64_t)rows_count(sentences);
    SCOPED(vectors_free) Vectors room = {0};
    SCOPED(buffer_free) Buffer ids = {0};
    bool ok = vectors_resize(vectors, count, e->pooling.width, error) &&
              vectors_resize(&room, batch->max_rows, encoder->width, error);
    for (int64_t first = 0; ok && first < count; first += batch->sequences) {
        batch_start(batch, batch->max_rows);
        for (int64_t i = first; i < count; i++) {
            buffer_clear(&ids);
            sentence_append(&ids, rows_at(sentences, (size_t)i), e->pooling.longest);
            const Bytes cut = buffer_bytes(&ids);
            if (ids.failed || batch->rows + id_count(cut) > batch->max_rows) break;
            batch_add(batch, ids_of(cut), NULL, id_count(cut), encoder->first_position, 0);
        }
        ok = buffer_check(&ids, error) && run_batch(e, &room, vectors, first, error);
    }
    return ok;
}

bool embed_texts(const Embedder *e, const Rows *texts, Vectors *vectors, Error *error) {
    SCOPED(rows_free) Rows sentences = {0};
    SCOPED(buffer_free) Buffer lower = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < rows_count(texts); i++) {
        Bytes text = rows_at(texts, i);
        buffer_clear(&lower);
        while (e->pooling.lower && text.size > 0)
            text_append_character(&lower, utf8proc_tolower(text_next(&text)));
        ok = tokenizer_encode_sentence(e->tokenizer, e->pooling.lower ? buffer_bytes(&lower) : text,
                                       e->pooling.longest, &sentences.data, error);
        rows_end(&sentences);
    }
    return ok && rows_check(&sentences, error) && embed_ids(e, &sentences, vectors, error);
}
