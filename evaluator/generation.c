#include "evaluator/generation.h"

#include "common/base/random.h"
#include "common/base/text.h"
#include "common/checkpoint/config_json.h"

#include <math.h>
#include <stdlib.h>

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
        candidates[id] = (Candidate){.logit = isnan(logits[id]) ? -INFINITY : logits[id], .id = id};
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
    Passage rest = {.text = g->prompt};
    while (!tokenizer_encode(tokenizer, &rest, ids, error)) {
        if (!g->lenient || !tokenizer->of_characters || error->kind != BAD_INPUT)
            return FAIL_WITHIN(error, "the prompt");
        text_next(&rest.text);
    }
    return true;
}

/* Positions are absolute, so once the window slides the cache is void and all of it runs again. */
static bool predict(Model *model, const int32_t *ids, int64_t count, bool cached, void *logits,
                    Error *error) {
    Device *device = model->parameters.device;
    const TransformerConfig *t = &model->config.transformer;
    Batch *batch = model->generation.batch;
    const int64_t seen = count < t->context ? count : t->context;
    const int64_t fresh = cached && count <= t->context ? 1 : seen;
    batch_start(batch, batch->max_rows);
    batch_add(batch, ids + count - fresh, NULL, fresh, t->first_position + seen - fresh, 0);
    device->ops->download(
        device, QUEUE_COMPUTE, logits,
        inference_logits(&model->generation, &model->parameters, &model->transformer),
        (size_t)t->vocab * device->element_size);
    return device_finish(device, error);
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

/* Hands over the first bytes that are waiting. */
static bool emit(const Generation *g, Buffer *waiting, size_t size, Error *error) {
    SCOPED(buffer_free) Buffer text = {0};
    text_append_valid(&text, (Bytes){buffer_text(waiting), size});
    if (size > 0) memmove(waiting->data, waiting->data + size, waiting->size -= size);
    return text.failed || waiting->failed ? FAIL_MEMORY(error)
                                          : g->on_text(g->listener, buffer_bytes(&text), error);
}

/* With nothing to continue, start a line; failing that, from id 0. */
static void start_line(const Tokenizer *tokenizer, Buffer *ids) {
    Error ignored;
    if (!tokenizer_encode(tokenizer, &(Passage){.text = bytes_of("\n")}, ids, &ignored) ||
        ids->size == 0)
        ids_append(ids, 0);
}

/* As in transformers, generation_config.json goes before config.json. */
static bool read_end_tokens(const ModelFiles *model, Buffer *ends, Error *error) {
    const Bytes content = model->files[MODEL_GENERATION].bytes;
    const Path name = model_file_name(model, MODEL_GENERATION);
    json_auto_t *generation = content.data ? json_parse_object(content, name.text, error) : NULL;
    if (content.data && !generation) return false;
    const bool decides = json_object_get(generation, "eos_token_id") != NULL;
    return config_json_end_tokens(decides ? generation : model->json, ends, error) ||
           FAIL_WITHIN(error, "%s",
                       decides ? name.text : model_file_name(model, MODEL_CONFIG).text);
}

static bool is_among(int32_t id, Bytes ids) {
    for (int64_t i = 0; i < id_count(ids); i++)
        if (ids_of(ids)[i] == id) return true;
    return false;
}

bool generate(Model *model, const Tokenizer *tokenizer, const Generation *g, Error *error) {
    const size_t vocab = (size_t)model->config.transformer.vocab;
    float *logits = calloc(vocab, 2 * sizeof *logits); /* as floats, then as the device has them */
    Candidate *candidates = calloc(vocab, sizeof *candidates);
    SCOPED(buffer_free) Buffer ids = {0}, ends = {0}, waiting = {0};
    const int32_t choices =
        (int32_t)((size_t)tokenizer->size < vocab ? (size_t)tokenizer->size : vocab);
    /* The model needs the tokenizer's prefix, such as <s>, and the reader does not. */
    const int64_t hidden = id_count(buffer_bytes(&tokenizer->prefix));
    buffer_append(&ids, tokenizer->prefix.data, tokenizer->prefix.size);
    bool ok = ((logits && candidates) || FAIL_MEMORY(error)) &&
              (!g->ends_from || read_end_tokens(g->ends_from, &ends, error)) &&
              encode_prompt(tokenizer, g, &ids, error) &&
              (tokenizer_check_ids(tokenizer, buffer_bytes(&ids), (int64_t)vocab, error) ||
               FAIL_WITHIN(error, "the prompt"));
    for (int64_t i = hidden; ok && i < id_count(buffer_bytes(&ids)); i++)
        tokenizer_decode(tokenizer, ids_of(buffer_bytes(&ids))[i], i == hidden, &waiting);
    ok = ok && emit(g, &waiting, waiting.size, error);
    if (ids.size == 0) start_line(tokenizer, &ids);
    for (int64_t i = 0; ok && !ids.failed && i < g->tokens; i++) {
        ok = predict(model, ids_of(buffer_bytes(&ids)), id_count(buffer_bytes(&ids)), i > 0,
                     logits + vocab, error);
        if (!ok) break;
        precision_to_float(model->parameters.device->precision, logits, logits + vocab, vocab);
        const int32_t id = choose(g, logits, candidates, choices,
                                  random_at(random_at(g->seed, STREAM_SAMPLE), (uint64_t)i));
        if (is_among(id, buffer_bytes(&ends))) break;
        tokenizer_decode(tokenizer, id, id_count(buffer_bytes(&ids)) == hidden, &waiting);
        ids_append(&ids, id);
        ok = emit(g, &waiting, whole_characters(buffer_bytes(&waiting)), error);
    }
    ok = ok && buffer_check(&ids, error) && emit(g, &waiting, waiting.size, error);

    free(logits);
    free(candidates);
    return ok;
}
