#include "evaluator/generation.h"

#include "common/base/process.h"
#include "common/base/random.h"
#include "common/base/text.h"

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

static int32_t choose(const Generation *g, const float *logits, Candidate *candidates,
                      int32_t count, uint64_t bits) {
    int32_t best = 0;
    for (int32_t id = 0; id < count; id++) {
        candidates[id] = (Candidate){isnan(logits[id]) ? -INFINITY : logits[id], id};
        if (candidates[id].logit > candidates[best].logit) best = id;
    }
    if (g->temperature == 0) return best;
    if (g->top_k > 0 && g->top_k < count) {
        qsort(candidates, (size_t)count, sizeof *candidates, likeliest_first);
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

/* `ids` has room for one more than the prompt's bytes. */
static bool encode_prompt(const Tokenizer *tokenizer, const Generation *g, int32_t *ids,
                          int64_t *count, Error *error) {
    size_t used = 0;
    for (Bytes rest = g->prompt; rest.size > 0;) {
        used += tokenizer_encode(tokenizer, &rest, ids + used, rest.size);
        if (rest.size > 0 && !g->lenient && !tokenizer_reject(rest, error))
            return FAIL_WITHIN(error, "the prompt");
        if (rest.size > 0) text_next(&rest);
    }
    *count = (int64_t)used;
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
    gpt_forward(&model->gpt, pass);
    gpt_predict(&model->gpt, pass);
    device->ops->download(device, QUEUE_COMPUTE, logits, pass->logits,
                          (size_t)model->gpt.shape.vocab * device->element_size);
    return device_finish(device, error) && stop_check(error);
}

static void emit(const Tokenizer *tokenizer, const Generation *g, int32_t id, Buffer *text) {
    size_t start = text->size;
    tokenizer_decode(tokenizer, id, text);
    if (!g->stream) return;
    Bytes piece = {buffer_text(text) + start, text->size - start};
    Buffer visible = {0};
    if (isatty(fileno(g->stream))) {
        text_append_visible(&visible, piece, true);
        piece = buffer_bytes(&visible);
    }
    fwrite(piece.data, 1, piece.size, g->stream);
    fflush(g->stream);
    buffer_free(&visible);
}

bool generate(Instance *model, const Tokenizer *tokenizer, const Generation *g, Buffer *text,
              Error *error) {
    const size_t vocab = (size_t)model->gpt.shape.vocab;
    int32_t *ids = calloc(g->prompt.size + 1 + (size_t)g->tokens, sizeof *ids);
    float *logits = calloc(vocab, 2 * sizeof *logits); /* as floats, then as the device has them */
    Candidate *candidates = calloc(vocab, sizeof *candidates);
    int64_t count = 0;
    bool ok = ids && logits && candidates ? encode_prompt(tokenizer, g, ids, &count, error)
                                          : FAIL_MEMORY(error);
    for (int64_t i = 0; ok && i < count; i++) emit(tokenizer, g, ids[i], text);
    if (ok && count == 0) {
        /* With nothing to continue, start a line; failing that, from id 0. */
        tokenizer_encode(tokenizer, &(Bytes){"\n", 1}, ids, 1);
        count = 1;
    }
    for (int64_t i = 0; ok && i < g->tokens; i++) {
        ok = predict(model, ids, count, i > 0, logits + vocab, error);
        if (!ok) break;
        precision_widen(model->gpt.parameters.device->precision, logits, logits + vocab, vocab);
        ids[count] = choose(g, logits, candidates, (int32_t)tokenizer_size(tokenizer),
                            random_at(random_at(g->seed, STREAM_SAMPLE), (uint64_t)i));
        emit(tokenizer, g, ids[count++], text);
    }
    free(ids);
    free(logits);
    free(candidates);
    return ok && (!text->failed || FAIL_MEMORY(error));
}
