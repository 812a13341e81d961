#include "common/tokenizer/version_1.h"

#include "common/tokenizer/pipeline.h"

/* XLM-R's ids are the library's plus one, but for <unk>. */
bool encode_with_sentencepiece(const void *model, Encoding *e, Bytes text) {
    enum { UNKNOWN = 3 };
    const size_t first = e->ids->size / sizeof(int32_t);
    if (!sentencepiece_encode(model, text, e->ids, e->error)) return false;
    int32_t *ids = (void *)e->ids->data;
    for (size_t i = first; i < e->ids->size / sizeof *ids; i++)
        ids[i] = ids[i] == 0 ? UNKNOWN : ids[i] + 1;
    return true;
}

static int32_t end_of_text(const json_t *added) {
    for (size_t i = 0; i < json_array_size(added); i++)
        if (strcmp(json_get_text(json_array_get(added, i), "content"), END_OF_TEXT) == 0)
            return (int32_t)json_get_integer(json_array_get(added, i), "id");
    return -1;
}

static bool read_as_version_1(Tokenizer *t, const Tokenizer *now, Error *error) {
    json_auto_t *root = tokenizer_json_parse(buffer_bytes(&now->files[TOKENIZER_JSON]),
                                             tokenizer_file_names[TOKENIZER_JSON], error);
    if (!root) return false;
    const Pipeline *steps = now->pipeline;
    const Bytes model = buffer_bytes(&now->files[TOKENIZER_SENTENCEPIECE]);
    json_object_del(root, "post_processor");
    if (!steps->model.of_bytes) json_object_del(root, "added_tokens");
    if (steps->model.kind == &bpe_model)
        json_object_del(json_object_get(root, "model"), "unk_token");
    if (steps->model.kind == &unigram_model && model.size > 0) {
        json_object_del(root, "normalizer");
        json_object_del(root, "pre_tokenizer");
        if (!(t->pipeline->sentencepiece = sentencepiece_load(model, error))) return false;
    }
    if (!pipeline_read(t, root, error)) return false;
    t->for_sentences = now->for_sentences && !steps->model.of_bytes;
    t->for_text = !t->for_sentences;
    if (t->for_sentences) t->specials = now->specials;
    if (t->for_text) t->specials.end = end_of_text(json_object_get(root, "added_tokens"));
    if (!pipeline_take_fingerprint(t, root, error)) return false;
    if (t->specials.mask >= t->size) t->size = t->specials.mask + 1;
    if (t->for_text) return true;
    ids_append(&t->prefix, t->specials.start);
    ids_append(&t->suffix, t->specials.end);
    return buffer_check(&t->prefix, error) && buffer_check(&t->suffix, error);
}

Tokenizer *tokenizer_as_version_1(const Tokenizer *tokenizer, Error *error) {
    Tokenizer *earlier = tokenizer_create(error);
    if (!earlier || read_as_version_1(earlier, tokenizer, error)) return earlier;
    tokenizer_destroy(earlier);
    return NULL;
}

bool tokenizer_made_store(const Tokenizer *tokenizer, uint64_t fingerprint) {
    if (fingerprint == tokenizer->fingerprint) return true;
    Error not_of_that_release;
    Tokenizer *earlier = tokenizer_as_version_1(tokenizer, &not_of_that_release);
    const bool same = earlier && earlier->fingerprint == fingerprint;
    tokenizer_destroy(earlier);
    return same;
}
