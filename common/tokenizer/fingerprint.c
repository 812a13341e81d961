/* The hashes of a tokenizer. Stores and runs record them, so no value here may ever change.
 *
 * They come from what a tokenizer does and not from how its files spell that, so the several forms
 * of one tokenizer agree. */
#include "common/base/hash.h"
#include "common/tokenizer/pipeline.h"

/* Case, composition, width, digits, contractions, punctuation and white space. */
#define WORDS_PROBE                                                                                \
    "The MILL'S 12345 wheels, e\xcc\x81 \xc3\x89 \xef\xac\x81\xef\xbc\xa1 "                        \
    "\xe6\xb0\xb4\xe8\xbb\x8a"                                                                     \
    " (a_b)...\n\n  it's\t\xc2\xa0x\x01  "
#define UNIGRAM_PROBE "A \xef\xac\x81  \xef\xbc\xa1\xe2\x91\xa0 e\xcc\x81\xc2\xa0\xe2\x80\xa6"

static bool append_word(const void *context, Encoding *e, Bytes word) {
    (void)context;
    buffer_append(e->ids, word.data, word.size);
    buffer_append(e->ids, "", 1);
    return true;
}

/* Of the words into which the steps cut a text. */
static bool hash_words(const Pipeline *p, uint64_t *hash, Error *error) {
    SCOPED(buffer_free) Buffer words = {0};
    const bool ok = pipeline_run(p, &(Passage){.text = bytes_of(WORDS_PROBE)}, append_word, NULL,
                                 &words, error);
    *hash = hash_bytes(buffer_bytes(&words), 0);
    return ok;
}

static uint64_t mix(uint64_t hash, uint64_t value) {
    return hash_bytes((Bytes){(const char *)&value, sizeof value}, hash);
}

/* GPT-2's steps add nothing to the hash. */
static uint64_t hash_bpe(const TokenModel *model, const json_t *root, uint64_t words) {
    const json_t *step = json_object_get(root, "pre_tokenizer");
    const bool ignores_merges = is_set(json_object_get(root, "model"), "ignore_merges");
    const bool plain = !is_set(root, "normalizer") && part_is(root, "pre_tokenizer", "ByteLevel") &&
                       !is_set(step, "add_prefix_space") && is_not_false(step, "use_regex") &&
                       !ignores_merges;
    return plain ? model->hash : mix(model->hash, words + ignores_merges);
}

/* BERT's steps add only their switches. */
static uint64_t hash_wordpiece(const TokenModel *model, const json_t *root, uint64_t words) {
    if (!part_is(root, "normalizer", "BertNormalizer") ||
        !part_is(root, "pre_tokenizer", "BertPreTokenizer"))
        return mix(model->hash, words);
    const json_t *step = json_object_get(root, "normalizer");
    const bool lowers = is_set(step, "lowercase");
    const bool strips = json_given(step, "strip_accents") ? is_set(step, "strip_accents") : lowers;
    return model->hash +
           (uint64_t)(lowers | strips << 1 | is_set(step, "handle_chinese_chars") << 2);
}

static uint64_t hash_unigram(const Tokenizer *t) {
    SCOPED(buffer_free) Buffer ids = {0};
    Error no_unknown_token;
    (void)tokenizer_encode(t, &(Passage){.text = bytes_of(UNIGRAM_PROBE)}, &ids, &no_unknown_token);
    return unigram_hash(&t->pipeline->model, hash_bytes(buffer_bytes(&ids), 0));
}

bool pipeline_take_fingerprint(Tokenizer *t, const json_t *root, Error *error) {
    const Pipeline *p = t->pipeline;
    const TokenModel *model = &p->model;
    uint64_t words;
    if (!hash_words(p, &words, error)) return false;
    t->fingerprint = model->kind == &bpe_model         ? hash_bpe(model, root, words)
                     : model->kind == &wordpiece_model ? hash_wordpiece(model, root, words)
                     : model->kind == &unigram_model   ? hash_unigram(t)
                                                       : model->hash;
    /* BPE's own hash has the added tokens. XLM-R's mask is in some vocabularies, and added to
     * others. */
    for (size_t id = model->own_count; model->kind != &bpe_model && id < (size_t)t->size; id++)
        if (id > model->own_count || !bytes_equal(rows_at(&model->tokens, id), "<mask>"))
            t->fingerprint = hash_bytes(rows_at(&model->tokens, id), t->fingerprint);

    t->options = mix(hash_bytes(buffer_bytes(&p->added.tokens), words), (uint64_t)t->specials.end);
    t->options =
        hash_bytes(buffer_bytes(&t->suffix), hash_bytes(buffer_bytes(&t->prefix), t->options));
    return true;
}
