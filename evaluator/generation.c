#include "evaluator/generation.h"

#include "common/base/process.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/checkpoint/gpt_config.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct {
    float logit;
    int32_t id;
} Candidate;

static int likeliest_first(const void *a, const void *b) {
    const Candidate *x = a, *y = b;
    return x->logit != y->logit ? (x->logit < y->logit) - (x->logit > y->logit) : x->id - y->id;
}

/* Brings the k likeliest to the front, in order. Sorting a whole vocabulary for every token is
 * slow, so only those are sorted that beat the k-th so far. */
static void keep_likeliest(Candidate *candidates, int32_t count, int32_t k) {
    qsort(candidates, (size_t)k, sizeof *candidates, likeliest_first);
    for (int32_t i = k, kept = k; i < count; i++) {
        if (candidates[i].logit > candidates[k - 1].logit) candidates[kept++] = candidates[i];
        if (kept - k < k && i < count - 1) continue;
        qsort(candidates, (size_t)kept, sizeof *candidates, likeliest_first);
        kept = k;
    }
}

static int32_t choose(const Generation *g, const float *logits, Candidate *candidates,
                      int32_t count, uint64_t bits) {
    int32_t best = 0;
    for (int32_t id = 0; id < count; id++) {
        candidates[id] = (Candidate){isnan(logits[id]) ? -INFINITY : logits[id], id};
        if (candidates[id].logit > candidates[best].logit) best = id;
    }
    if (g->temperature == 0) return best;
    if (g->top_k > 0 && g->top_k < count) {
        keep_likeliest(candidates, count, (int32_t)g->top_k);
        count = (int32_t)g->top_k;
    }
    double total = 0;
    for (int32_t i = 0; i < count; i++)
        total += exp((candidates[i].logit - logits[best]) / g->temperature);
    double left = random_unit(bits) * total;
    for (int32_t i = 0; i < count; i++) {
        left -= exp((candidates[i].logit - logits[best]) / g->temperature);
        if (left < 0) return candidates[i].id;
    }
    return best;
}

static bool encode_prompt(const Tokenizer *tokenizer, const Generation *g, Buffer *ids,
                          Error *error) {
    const size_t valid = text_valid_size(g->prompt);
    if (valid < g->prompt.size)
        return FAIL(error, BAD_INPUT, "the prompt: the byte 0x%02x is not valid UTF-8",
                    (unsigned char)g->prompt.data[valid]);
    for (Bytes rest = g->prompt; !tokenizer_encode(tokenizer, &rest, ids, error); text_next(&rest))
        if (!g->lenient || error->kind != BAD_INPUT) return FAIL_WITHIN(error, "the prompt");
    return true;
}

/* Positions are absolute, so once the window slides the cache is void and all of it runs again. */
static bool predict(Instance *model, const int32_t *ids, int64_t count, bool cached, void *logits,
                    Error *error) {
    Device *device = model->gpt.parameters.device;
    GptPass *pass = &model->generate;
    const int64_t context = model->gpt.shape.context, length = count < context ? count : context;
    batch_clear(&pass->batch);
    if (cached && count <= context)
        batch_add(&pass->batch, ids + count - 1, NULL, 1, count - 1, 0);
    else
        batch_add(&pass->batch, ids + count - length, NULL, length, 0, 0);
    batch_send(&pass->batch);
    gpt_forward(&model->gpt, pass);
    gpt_predict(&model->gpt, pass);
    device->ops->download(device, QUEUE_COMPUTE, logits, pass->logits,
                          (size_t)model->gpt.shape.vocab * device->element_size);
    return device_finish(device, error) && stop_check(error);
}

/* How much of the start can be shown. A token may end within a character, which then waits. */
static size_t whole_characters(Bytes bytes) {
    for (size_t back = 1; back <= 3 && back <= bytes.size; back++) {
        const unsigned char byte = (unsigned char)bytes.data[bytes.size - back];
        const size_t length = byte >= 0xf0 ? 4 : byte >= 0xe0 ? 3 : byte >= 0xc0 ? 2 : 1;
        if ((byte & 0xc0) != 0x80) return length > back ? bytes.size - back : bytes.size;
    }
    return bytes.size;
}

/* Moves the first bytes that are waiting to the text and the stream. */
static void emit(const Generation *g, Buffer *waiting, size_t size, Buffer *text) {
    const size_t start = text->size;
    text_append_valid(text, (Bytes){buffer_text(waiting), size});
    if (size > 0) memmove(waiting->data, waiting->data + size, waiting->size -= size);
    if (!g->stream) return;
    Bytes piece = bytes_after(buffer_bytes(text), start);
    Buffer visible = {0};
    if (isatty(fileno(g->stream))) {
        text_append_visible(&visible, piece, true);
        piece = buffer_bytes(&visible);
    }
    fwrite(piece.data, 1, piece.size, g->stream);
    fflush(g->stream);
    buffer_free(&visible);
}

/* With nothing to continue, start a line; failing that, from id 0. */
static void start_line(const Tokenizer *tokenizer, Buffer *ids) {
    Error ignored;
    if (!tokenizer_encode(tokenizer, &(Bytes){"\n", 1}, ids, &ignored)) ids_append(ids, 0);
}

/* As in transformers, generation_config.json goes before config.json. */
static bool read_end_tokens(const Model *model, Buffer *ends, Error *error) {
    const Bytes content = model->files[MODEL_GENERATION].bytes;
    const Path name = path_join(model->name.text, model_file_names[MODEL_GENERATION]);
    json_t *generation = content.data ? json_parse_object(content, name.text, error) : NULL;
    if (content.data && !generation) return false;
    const bool decides = json_object_get(generation, "eos_token_id") != NULL;
    const bool ok = gpt_config_end_tokens(decides ? generation : model->config, ends, error) ||
                    FAIL_WITHIN(error, "%s/%s", model->name.text,
                                model_file_names[decides ? MODEL_GENERATION : MODEL_CONFIG]);
    json_decref(generation);
    return ok;
}

static bool is_among(int32_t id, Bytes ids) {
    for (int64_t i = 0; i < id_count(ids); i++)
        if (ids_of(ids)[i] == id) return true;
    return false;
}

bool generate(Instance *model, const Tokenizer *tokenizer, const Generation *g, Buffer *text,
              Error *error) {
    const size_t vocab = (size_t)model->gpt.shape.vocab;
    float *logits = calloc(vocab, 2 * sizeof *logits); /* as floats, then as the device has them */
    Candidate *candidates = calloc(vocab, sizeof *candidates);
    Buffer ids = {0}, ends = {0}, waiting = {0};
    bool ok = ((logits && candidates) || FAIL_MEMORY(error)) &&
              (!g->ends_from || read_end_tokens(g->ends_from, &ends, error)) &&
              encode_prompt(tokenizer, g, &ids, error);
    for (int64_t i = 0; ok && i < id_count(buffer_bytes(&ids)); i++)
        tokenizer_decode(tokenizer, ids_of(buffer_bytes(&ids))[i], &waiting);
    emit(g, &waiting, waiting.size, text);
    if (ids.size == 0) start_line(tokenizer, &ids);
    for (int64_t i = 0; ok && !ids.failed && i < g->tokens; i++) {
        ok = predict(model, ids_of(buffer_bytes(&ids)), id_count(buffer_bytes(&ids)), i > 0,
                     logits + vocab, error);
        if (!ok) break;
        precision_widen(model->gpt.parameters.device->precision, logits, logits + vocab, vocab);
        const int32_t id = choose(g, logits, candidates, (int32_t)tokenizer->size,
                                  random_at(random_at(g->seed, STREAM_SAMPLE), (uint64_t)i));
        if (is_among(id, buffer_bytes(&ends))) break;
        ids_append(&ids, id);
        tokenizer_decode(tokenizer, id, &waiting);
        emit(g, &waiting, whole_characters(buffer_bytes(&waiting)), text);
    }
    if (ok) emit(g, &waiting, waiting.size, text);
    ok = ok && (!(text->failed || ids.failed || waiting.failed) || FAIL_MEMORY(error));
    buffer_free(&ids);
    buffer_free(&ends);
    buffer_free(&waiting);
    free(logits);
    free(candidates);
    return ok;
}
