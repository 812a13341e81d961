#include "evaluator/embedding.h"

#include "common/data/formats/masking.h"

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

bool embedder_open(Embedder *e, const ModelFiles *stored, const char *prompt, Model *model,
                   EvalProgress *progress, Error *error) {
    const int64_t width = embedding_width(&stored->config), kept = stored->config.pooling.truncate;
    *e = (Embedder){.model = model,
                    .tokenizer = stored->tokenizer,
                    .progress = progress,
                    .width = kept > 0 && kept < width ? kept : width};
    return pooling_prompt(stored, prompt, &e->prompt, error) &&
           pooling_skipped_tokens(stored, prompt, &e->unpooled, error);
}

void embedder_close(Embedder *e) {
    buffer_free(&e->prompt);
}

/* Runs the batch, whose first sentence is this row of the vectors. `whole` has room for its
 * embeddings before they are truncated. */
static bool run_batch(const Embedder *e, const Vectors *whole, const Vectors *vectors,
                      int64_t first, Error *error) {
    Model *m = e->model;
    const Vectors rows = vectors_part(whole, 0, m->embedding.batch->sequences);
    const void *embeddings = inference_embeddings(&m->embedding, &m->parameters, &m->transformer,
                                                  &m->pooler, e->unpooled);
    if (!download_vectors(m->parameters.device, embeddings, &rows, error)) return false;
    for (int64_t i = 0; i < rows.rows; i++)
        memcpy(vector_at(vectors, first + i), vector_at(&rows, i),
               (size_t)e->width * sizeof(float));
    return eval_progress_advance(e->progress, rows.rows, error);
}

static bool embed_prompted(const Embedder *e, const Rows *sentences, Vectors *vectors,
                           Error *error) {
    const ModelConfig *config = &e->model->config;
    Batch *batch = e->model->embedding.batch;
    const int64_t count = (int64_t)rows_count(sentences);
    /* Filling a decoder's whole context would take gigabytes, and show no progress for minutes. */
    const int64_t enough_rows = e->model->embedding.enough_rows;
    SCOPED(vectors_free) Vectors whole = {0};
    SCOPED(buffer_free) Buffer ids = {0};
    bool ok = rows_check(sentences, error) &&
              tokenizer_check_ids(e->tokenizer, buffer_bytes(&sentences->data),
                                  config->transformer.vocab, error) &&
              vectors_resize(vectors, count, e->width, error) &&
              vectors_resize(&whole, batch->max_sequences, e->model->pooler.width, error);
    for (int64_t first = 0; ok && first < count; first += batch->sequences) {
        batch_start(batch, batch->max_rows);
        for (int64_t i = first; i < count; i++) {
            buffer_clear(&ids);
            sentence_append(&ids, rows_at(sentences, (size_t)i), config->pooling.longest,
                            e->tokenizer->specials.framing);
            const Bytes cut = buffer_bytes(&ids);
            if (ids.failed || (i > first && batch->rows + id_count(cut) > enough_rows)) break;
            batch_add_sentence(batch, ids_of(cut), NULL, id_count(cut),
                               config->transformer.first_position, 0);
        }
        ok = buffer_check(&ids, error) && run_batch(e, &whole, vectors, first, error);
    }
    return ok;
}

/* A store has no text, so the prompt's ids go after whatever starts each sentence. */
bool embed_ids(const Embedder *e, const Rows *sentences, bool prompted, Vectors *vectors,
               Error *error) {
    if (prompted || e->prompt.size == 0) return embed_prompted(e, sentences, vectors, error);
    const Bytes start = buffer_bytes(&e->tokenizer->prefix);
    SCOPED(buffer_free) Buffer prompt = {0};
    SCOPED(rows_free) Rows joined = {0};
    buffer_append(&prompt, start.data, start.size);
    if (!tokenizer_encode(e->tokenizer, &(Passage){.text = buffer_bytes(&e->prompt)}, &prompt,
                          error))
        return false;
    for (size_t i = 0; i < rows_count(sentences); i++) {
        buffer_append(&joined.data, prompt.data, prompt.size);
        rows_add(&joined, bytes_after(rows_at(sentences, i), start.size));
    }
    return embed_prompted(e, &joined, vectors, error);
}

bool embed_texts(const Embedder *e, const Rows *texts, Vectors *vectors, Error *error) {
    SCOPED(buffer_free) Buffer joined = {0};
    SCOPED(rows_free) Rows sentences = {0};
    for (size_t i = 0; i < rows_count(texts); i++) {
        const Bytes text = rows_at(texts, i);
        buffer_clear(&joined);
        buffer_append(&joined, e->prompt.data, e->prompt.size);
        buffer_append(&joined, text.data, text.size);
        if (!buffer_check(&joined, error) ||
            !tokenizer_encode_sentence(e->tokenizer, &(Passage){.text = buffer_bytes(&joined)},
                                       e->model->config.pooling.longest, &sentences.data, error))
            return false;
        rows_end(&sentences);
    }
    return embed_prompted(e, &sentences, vectors, error);
}
