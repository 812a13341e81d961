#include "common/base/allocate.h"
#include "common/tokenizer/pipeline.h"
#include "common/tokenizer/settings.h"
#include "common/tokenizer/steps/unicode.h"
#include "common/tokenizer/word_cache.h"

const char *const tokenizer_file_names[TOKENIZER_FILES] = {TOKENIZER_FILE_NAMES};

Tokenizer *tokenizer_create(Error *error) {
    Pipeline *pipeline = allocate(1, sizeof *pipeline, error);
    Tokenizer *t = pipeline ? allocate(1, sizeof *t, error) : NULL;
    if (t)
        *t = (Tokenizer){
            .pipeline = pipeline,
            .specials = {.start = -1, .end = -1, .padding = -1, .unknown = -1, .mask = -1}};
    else
        free(pipeline);
    return t;
}

void tokenizer_destroy(Tokenizer *t) {
    if (!t) return;
    pipeline_destroy(t->pipeline);
    for (int i = 0; i < TOKENIZER_FILES; i++) buffer_free(&t->files[i]);
    buffer_free(&t->prefix);
    buffer_free(&t->suffix);
    free(t);
}

bool tokenizer_save(const Tokenizer *t, const char *folder, int64_t context, Error *error) {
    SCOPED(buffer_free) Buffer config = {0};
    if (!settings_limit_length(buffer_bytes(&t->files[TOKENIZER_CONFIG]), context, &config, error))
        return false;
    for (int i = 0; i < TOKENIZER_FILES; i++) {
        const Bytes content = buffer_bytes(i == TOKENIZER_CONFIG ? &config : &t->files[i]);
        if (content.size > 0 &&
            !file_replace(path_join(folder, tokenizer_file_names[i]).text, content, error))
            return false;
    }
    return true;
}

bool tokenizer_encode(const Tokenizer *t, Passage *passage, Buffer *ids, Error *error) {
    const Pipeline *p = t->pipeline;
    const CachedModel model = {
        .cache = passage->cache,
        .encode = p->sentencepiece ? encode_with_sentencepiece : p->model.kind->encode,
        .model = p->sentencepiece ? (const void *)p->sentencepiece : &p->model};
    if (!model.cache) return pipeline_run(p, passage, model.encode, model.model, ids, error);
    return word_cache_prepare(model.cache, error) &&
           pipeline_run(p, passage, word_cache_encode, &model, ids, error);
}

bool tokenizer_encode_sentence(const Tokenizer *t, Passage *passage, int64_t longest, Buffer *ids,
                               Error *error) {
    /* The ids of the rest would be cut anyway. */
    enum { MOST_BYTES = 1 << 20 };
    const size_t most = ids->size + (size_t)(longest - 1) * sizeof(int32_t);
    passage->text = text_cut(passage->text, MOST_BYTES);
    ids_append(ids, t->specials.start);
    if (!tokenizer_encode(t, passage, ids, error)) return false;
    if (ids->size > most) ids->size = most;
    ids_append(ids, t->specials.end);
    return buffer_check(ids, error);
}

/* Whether the text around a place has the same ids when it is cut there. */
static bool survives_cut(const Tokenizer *t, Bytes text, size_t at, size_t reach) {
    const size_t start = at > reach ? character_before(text, at - reach + 1) : 0;
    const Bytes left = {text.data + start, at - start},
                right = text_cut(bytes_after(text, at), reach);
    const Bytes both = {left.data, left.size + right.size};
    /* What a run of white space becomes may depend on all of it. */
    if (text_valid_size(both) < both.size ||
        (start > 0 && skip_white_space_back(left, left.size) < reach / 2) ||
        skip_white_space(right, 0) > reach / 2)
        return false;
    SCOPED(buffer_free) Buffer whole = {0}, cut = {0};
    Error found_again_later;
    return tokenizer_encode(t, &(Passage){.text = both}, &whole, &found_again_later) &&
           tokenizer_encode(t, &(Passage){.text = left}, &cut, &found_again_later) &&
           tokenizer_encode(t, &(Passage){.text = right, .continues = true}, &cut,
                            &found_again_later) &&
           bytes_same(buffer_bytes(&whole), buffer_bytes(&cut));
}

static bool is_blank(char byte) {
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

/* Each tokenizer has its own patterns, so no rule says where a cut is safe. The edges of white
 * space are tried instead, with as much text on both sides as any step looks at. */
size_t tokenizer_last_break(const Tokenizer *t, Bytes text) {
    enum { MOST_TRIES = 64 };
    const size_t longest_added = t->pipeline->added.longest, reach = 128 + 4 * longest_added;
    if (t->of_characters && longest_added == 0)
        return text.size > 0 ? character_before(text, text.size) : 0;
    int tries = 0;
    for (size_t at = text.size > reach ? text.size - reach - 1 : 0; at > 0 && tries < MOST_TRIES;
         at--) {
        if (is_blank(text.data[at - 1]) == is_blank(text.data[at])) continue;
        if (survives_cut(t, text, at, reach)) return at;
        tries++;
    }
    return 0;
}

void tokenizer_decode(const Tokenizer *t, int32_t id, bool first, Buffer *out) {
    const Pipeline *p = t->pipeline;
    if (id >= 0 && id < t->size)
        decoders_apply(&p->decoders,
                       added_tokens_text(&p->added, id, rows_at(&p->model.tokens, (size_t)id)),
                       first, out);
    else
        text_append_character(out, -1);
}

bool tokenizer_check_ids(const Tokenizer *t, Bytes ids, int64_t vocab, Error *error) {
    for (int64_t i = 0; t->size > vocab && i < id_count(ids); i++) {
        if (ids_of(ids)[i] < vocab) continue;
        const Bytes token = rows_at(&t->pipeline->model.tokens, (size_t)ids_of(ids)[i]);
        return FAIL(
            error, BAD_INPUT,
            "the token '%.*s' has the id %d, and the model's embedding has only %lld rows; in "
            "transformers, resize_token_embeddings adds them",
            (int)token.size, token.data, ids_of(ids)[i], (long long)vocab);
    }
    return true;
}
