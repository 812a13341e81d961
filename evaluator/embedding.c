#include "evaluator/embedding.h"

#include "common/data/formats/masking.h"
#include "evaluator/sentence_vector.h"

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

typedef struct {
    Vectors states,
        stages;       /* the encoder's output for a batch; and as sentence_vector needs them */
    int64_t unpooled; /* tokens at the start of each sentence */
} Room;

/* Runs the batch, whose first sentence is this row of the vectors. */
static bool run_batch(const Embedder *e, const Room *room, const Vectors *vectors, int64_t first,
                      Error *error) {
    Model *model = e->model;
    const Batch *batch = model->embedding.batch;
    const bool first_only = pools_first_only(&e->pooling);
    const Vectors rows =
        vectors_part(&room->states, 0, first_only ? batch->sequences : batch->rows);
    const void *states =
        inference_states(&model->embedding, &model->parameters, &model->transformer, first_only);
    if (!download_vectors(model->parameters.device, states, &rows, error)) return false;
    for (int64_t i = 0; i < batch->sequences; i++) {
        const int32_t *span = batch->offsets + i;
        const Vectors tokens = first_only ? vectors_part(&rows, i, 1)
                                          : vectors_part(&rows, span[0], span[1] - span[0]);
        sentence_vector(&e->pooling, &tokens, room->unpooled, &room->stages,
                        vector_at(vectors, first + i));
    }
    return eval_progress_advance(e->progress, batch->sequences, error);
}

/* The sentences have their prompt already, whose ids with the start and the end are `prompt`. */
static bool embed_prompted(const Embedder *e, const Rows *sentences, Bytes prompt, Vectors *vectors,
                           Error *error) {
    const TransformerConfig *encoder = &e->model->config.transformer;
    Batch *batch = e->model->embedding.batch;
    const int64_t count = (int64_t)rows_count(sentences);
    Room room = {.unpooled = e->pooling.skips_prompt ? id_count(prompt) - 1 : 0};
    SCOPED(buffer_free) Buffer ids = {0};
    bool ok =
        rows_check(sentences, error) &&
        tokenizer_check_ids(e->tokenizer, buffer_bytes(&sentences->data), encoder->vocab, error) &&
        vectors_resize(vectors, count, e->pooling.width, error) &&
        vectors_resize(&room.states, batch->max_rows, encoder->width, error) &&
        vectors_resize(&room.stages, 2, e->pooling.widest, error);
    for (int64_t first = 0; ok && first < count; first += batch->sequences) {
        batch_start(batch, batch->max_rows);
        for (int64_t i = first; i < count; i++) {
            buffer_clear(&ids);
            sentence_append(&ids, rows_at(sentences, (size_t)i), e->pooling.longest,
                            e->tokenizer->specials.framing);
            const Bytes cut = buffer_bytes(&ids);
            if (ids.failed || batch->rows + id_count(cut) > batch->max_rows) break;
            batch_add_sentence(batch, ids_of(cut), NULL, id_count(cut), encoder->first_position, 0);
        }
        ok = buffer_check(&ids, error) && run_batch(e, &room, vectors, first, error);
    }
    vectors_free(&room.states);
    vectors_free(&room.stages);
    return ok;
}

static bool encode_prompted(const Embedder *e, Bytes text, Buffer *ids, Error *error) {
    SCOPED(buffer_free) Buffer joined = {0};
    buffer_append(&joined, e->pooling.prompt.data, e->pooling.prompt.size);
    buffer_append(&joined, text.data, text.size);
    return buffer_check(&joined, error) &&
           tokenizer_encode_sentence(e->tokenizer, &(Passage){.text = buffer_bytes(&joined)},
                                     e->pooling.longest, ids, error);
}

/* A store has no text, so the prompt's ids go after each sentence's start. */
bool embed_ids(const Embedder *e, const Rows *sentences, Vectors *vectors, Error *error) {
    SCOPED(buffer_free) Buffer prompt = {0};
    SCOPED(rows_free) Rows prompted = {0};
    if (e->pooling.prompt.size == 0)
        return embed_prompted(e, sentences, (Bytes){0}, vectors, error);
    if (!encode_prompted(e, bytes_of(""), &prompt, error)) return false;
    for (size_t i = 0; i < rows_count(sentences); i++) {
        buffer_append(&prompted.data, prompt.data, prompt.size - sizeof(int32_t));
        rows_add(&prompted, bytes_after(rows_at(sentences, i), sizeof(int32_t)));
    }
    return embed_prompted(e, &prompted, buffer_bytes(&prompt), vectors, error);
}

bool embed_texts(const Embedder *e, const Rows *texts, Vectors *vectors, Error *error) {
    SCOPED(buffer_free) Buffer prompt = {0};
    SCOPED(rows_free) Rows sentences = {0};
    bool ok = encode_prompted(e, bytes_of(""), &prompt, error);
    for (size_t i = 0; ok && i < rows_count(texts); i++) {
        ok = encode_prompted(e, rows_at(texts, i), &sentences.data, error);
        rows_end(&sentences);
    }
    return ok && embed_prompted(e, &sentences, buffer_bytes(&prompt), vectors, error);
}
