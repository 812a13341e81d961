#include "evaluator/generation.h"

#include "common/base/random.h"
#include "common/base/text.h"
#include "common/checkpoint/config_json.h"

#include <stdlib.h>

/* With nothing to continue, start a line; failing that, from id 0. */
static void start_line(const Tokenizer *tokenizer, Buffer *ids) {
    Error ignored;
    if (!tokenizer_encode(tokenizer, &(Passage){.text = bytes_of("\n")}, ids, &ignored) ||
        ids->size == 0)
        ids_append(ids, 0);
}

/* The tokenizer's prefix, such as <s>, and then the text. */
static bool encode_prompt(const ModelFiles *model, const Generation *g, Buffer *ids, Error *error) {
    const Tokenizer *tokenizer = model->tokenizer;
    const size_t valid = text_valid_size(g->prompt);
    if (valid < g->prompt.size)
        return FAIL(error, BAD_INPUT, "the prompt: the byte 0x%02x is not valid UTF-8",
                    (unsigned char)g->prompt.data[valid]);
    buffer_append(ids, tokenizer->prefix.data, tokenizer->prefix.size);
    Passage rest = {.text = g->prompt};
    while (!tokenizer_encode(tokenizer, &rest, ids, error)) {
        if (!g->lenient || !tokenizer->of_characters || error->kind != BAD_INPUT)
            return FAIL_WITHIN(error, "the prompt");
        text_next(&rest.text);
    }
    return tokenizer_check_ids(tokenizer, buffer_bytes(ids), model->config.transformer.vocab,
                               error) ||
           FAIL_WITHIN(error, "the prompt");
}

/* The tokens to add after this many. */
static int64_t tokens_to_add(const TransformerConfig *t, const Generation *g, int64_t prompt) {
    const int64_t room = t->sliding_window + 1 - prompt;
    if (!g->lenient || !window_cuts(t, prompt + g->tokens - 1)) return g->tokens;
    return room > 0 ? room : 0;
}

bool generation_plan(const ModelFiles *model, const Generation *g, Workload *workload,
                     Error *error) {
    const TransformerConfig *t = &model->config.transformer;
    SCOPED(buffer_free) Buffer ids = {0};
    if (!encode_prompt(model, g, &ids, error)) return false;
    if (ids.size == 0) start_line(model->tokenizer, &ids);
    workload->prompt = id_count(buffer_bytes(&ids));
    workload->continuation = tokens_to_add(t, g, workload->prompt);
    return buffer_check(&ids, error) &&
           (workload->continuation == 0 ||
            transformer_check_window(t, workload->prompt + workload->continuation - 1,
                                     "the prompt with its continuation", error));
}

/* Past the context, the oldest token is dropped. The cache rests on it, so all the rest run again.
 */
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

/* Where the first stop text begins, or else where one might once more text follows. */
static size_t before_stop(const Generation *g, Bytes text, bool *stopped) {
    size_t undecided = text.size;
    for (size_t at = 0; at < text.size; at++)
        for (size_t i = 0; g->stops && i < rows_count(g->stops); i++) {
            const Bytes stop = rows_at(g->stops, i);
            const size_t left = text.size - at;
            if (memcmp(text.data + at, stop.data, left < stop.size ? left : stop.size) != 0)
                continue;
            if ((*stopped = left >= stop.size)) return at;
            if (at < undecided) undecided = at;
        }
    return undecided;
}

/* Hands over the first bytes that are waiting. */
static bool emit(const Generation *g, Buffer *waiting, size_t size, Error *error) {
    SCOPED(buffer_free) Buffer text = {0};
    text_append_valid(&text, (Bytes){buffer_text(waiting), size});
    if (size > 0) memmove(waiting->data, waiting->data + size, waiting->size -= size);
    return text.failed || waiting->failed ? FAIL_MEMORY(error)
                                          : g->on_text(g->listener, buffer_bytes(&text), error);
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

bool generate(const ModelFiles *stored, Model *model, const Generation *g, Error *error) {
    const Tokenizer *tokenizer = stored->tokenizer;
    const size_t vocab = (size_t)model->config.transformer.vocab;
    float *logits = calloc(vocab, 2 * sizeof *logits); /* as floats, then as the device has them */
    Candidate *candidates = calloc(vocab, sizeof *candidates);
    SCOPED(buffer_free) Buffer ids = {0}, ends = {0}, waiting = {0};
    const int32_t choices =
        (int32_t)((size_t)tokenizer->size < vocab ? (size_t)tokenizer->size : vocab);
    /* The model needs the tokenizer's prefix, and the reader does not. */
    const int64_t hidden = id_count(buffer_bytes(&tokenizer->prefix));
    bool stopped = false;
    bool ok = ((logits && candidates) || FAIL_MEMORY(error)) &&
              (g->endless || read_end_tokens(stored, &ends, error)) &&
              encode_prompt(stored, g, &ids, error);
    for (int64_t i = hidden; ok && i < id_count(buffer_bytes(&ids)); i++)
        tokenizer_decode(tokenizer, ids_of(buffer_bytes(&ids))[i], i == hidden, &waiting);
    ok = ok && emit(g, &waiting, waiting.size, error);
    if (ids.size == 0) start_line(tokenizer, &ids);
    const int64_t most = tokens_to_add(&model->config.transformer, g, id_count(buffer_bytes(&ids)));
    for (int64_t i = 0; ok && !stopped && !ids.failed && i < most; i++) {
        ok = predict(model, ids_of(buffer_bytes(&ids)), id_count(buffer_bytes(&ids)), i > 0,
                     logits + vocab, error);
        if (!ok) break;
        precision_to_float(model->parameters.device->precision, logits, logits + vocab, vocab);
        const int32_t id = token_choose(&g->sampling, logits, candidates, choices,
                                        random_at(random_at(g->seed, STREAM_SAMPLE), (uint64_t)i));
        if (is_among(id, buffer_bytes(&ends))) break;
        tokenizer_decode(tokenizer, id, id_count(buffer_bytes(&ids)) == hidden, &waiting);
        ids_append(&ids, id);
        const Bytes shown = {buffer_text(&waiting),
                             before_stop(g, buffer_bytes(&waiting), &stopped)};
        if (stopped) waiting.size = shown.size;
        ok = emit(g, &waiting, whole_characters(shown), error);
    }
    ok = ok && buffer_check(&ids, error) && emit(g, &waiting, waiting.size, error);

    free(logits);
    free(candidates);
    return ok;
}
