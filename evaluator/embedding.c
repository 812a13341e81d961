#include "evaluator/embedding.h"

#include "common/base/text.h"
#include "common/data/formats/masking.h"

#include <math.h>
#include <utf8proc.h>

bool download_vectors(Device *device, const void *from, const Vectors *to, Error *error) {
    const size_t count = (size_t)(to->rows * to->width);
    void *narrow =
        device->element_size < sizeof(float) ? malloc(count * device->element_size) : to->values;
    if (!narrow) return FAIL_MEMORY(error);
    device->ops->download(device, QUEUE_COMPUTE, narrow, from, count * device->element_size);
    const bool ok = device_finish(device, error);
    if (narrow == to->values) return ok;
    precision_widen(device->precision, to->values, narrow, count);
    free(narrow);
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
static bool run_batch(const Embedding *e, const Vectors *room, const Vectors *vectors,
                      int64_t first, Error *error) {
    Instance *model = e->model;
    const Batch *batch = &model->embedder.encoder.batch;
    const bool every_token = e->pooling.mode != POOL_FIRST;
    const Vectors rows = vectors_part(room, 0, every_token ? batch->rows : batch->sequences);
    if (!download_vectors(model->parameters->device,
                          embedder_run(&model->embedder, &model->mexma, every_token), &rows, error))
        return false;
    for (int64_t i = 0; i < batch->sequences; i++) {
        const int32_t *span = batch->offsets + i;
        const Vectors tokens = every_token ? vectors_part(&rows, span[0], span[1] - span[0])
                                           : vectors_part(&rows, i, 1);
        const Vectors out = vectors_part(vectors, first + i, 1);
        finish_vector(&e->pooling, &tokens, &out);
    }
    return pacer_advance(e->pacer, batch->sequences, error);
}

bool embed_ids(const Embedding *e, const Rows *sentences, Vectors *vectors, Error *error) {
    const EncoderShape *shape = &e->model->mexma.shape.encoder;
    Batch *batch = &e->model->embedder.encoder.batch;
    const int64_t count = (int64_t)rows_count(sentences);
    Vectors room = {0};
    Buffer ids = {0};
    bool ok = vectors_resize(vectors, count, e->pooling.width, error) &&
              vectors_resize(&room, batch->max_rows, shape->stack.width, error);
    for (int64_t first = 0; ok && first < count; first += batch->sequences) {
        batch_clear(batch);
        for (int64_t i = first; i < count; i++) {
            buffer_clear(&ids);
            sentence_append(&ids, rows_at(sentences, (size_t)i), e->pooling.longest);
            const Bytes cut = buffer_bytes(&ids);
            if (ids.failed || batch->rows + id_count(cut) > batch->max_rows) break;
            batch_add(batch, ids_of(cut), NULL, id_count(cut), shape->first_position, 0);
        }
        ok = ids.failed ? FAIL_MEMORY(error) : run_batch(e, &room, vectors, first, error);
    }
    buffer_free(&ids);
    vectors_free(&room);
    return ok;
}

bool embed_texts(const Embedding *e, const Rows *texts, Vectors *vectors, Error *error) {
    Rows sentences = {0};
    Buffer lower = {0};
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
    ok = ok && rows_check(&sentences, error) && embed_ids(e, &sentences, vectors, error);
    buffer_free(&lower);
    rows_free(&sentences);
    return ok;
}
