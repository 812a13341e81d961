/* XLM-R's tokenizer: a SentencePiece model whose ids are moved to where fairseq had them. */
#include "common/base/hash.h"
#include "common/base/number.h"
#include "common/base/text.h"
#include "common/tokenizer/kind.h"
#include "common/tokenizer/load.h"
#include "common/tokenizer/reservoir.h"
#include "common/tokenizer/unigram_convert.h"

enum { START, PADDING, END, UNKNOWN };

typedef struct {
    Tokenizer base;
    SentencePieceModel *pieces;
} Unigram;

static bool encode(const Tokenizer *tokenizer, Bytes *text, Buffer *ids, Error *error) {
    const size_t first = ids->size / sizeof(int32_t);
    if (!sentencepiece_encode(((const Unigram *)tokenizer)->pieces, *text, ids, error))
        return false;
    int32_t *id = (void *)ids->data;
    for (size_t i = first; i < ids->size / sizeof *id; i++)
        id[i] = id[i] == 0 ? UNKNOWN : id[i] + 1;
    *text = bytes_after(*text, text->size);
    return true;
}

/* The pieces, their scores, and what the rules make of a few odd characters. */
static bool take_fingerprint(Unigram *u, Error *error) {
    Bytes probe =
        bytes_of("A \xef\xac\x81  \xef\xbc\xa1\xe2\x91\xa0 e\xcc\x81\xc2\xa0\xe2\x80\xa6");
    SCOPED(buffer_free) Buffer ids = {0};
    const bool ok = tokenizer_encode(&u->base, &probe, &ids, error);
    uint64_t hash = hash_bytes(buffer_bytes(&ids), 0);
    for (int32_t id = UNKNOWN; id < sentencepiece_count(u->pieces); id++) {
        const float score = sentencepiece_score(u->pieces, id);
        hash = hash_bytes((Bytes){(const char *)&score, sizeof score},
                          hash_bytes(sentencepiece_text(u->pieces, id), hash));
    }
    u->base.fingerprint = hash;
    return ok;
}

static bool open_model(Tokenizer *t, Error *error) {
    Unigram *u = (Unigram *)t;
    u->pieces = sentencepiece_load(buffer_bytes(&t->files[TOKENIZER_SENTENCEPIECE]), error);
    if (!u->pieces) return false;
    const int32_t count = sentencepiece_count(u->pieces);
    if (count <= UNKNOWN || !bytes_equal(sentencepiece_text(u->pieces, 0), "<unk>") ||
        !bytes_equal(sentencepiece_text(u->pieces, 1), "<s>") ||
        !bytes_equal(sentencepiece_text(u->pieces, 2), "</s>"))
        return FAIL(error, BAD_INPUT,
                    "the SentencePiece model must begin with <unk>, <s> and </s>, as XLM-R's does");
    t->size = count + 2;
    t->specials = (Specials){
        .start = START, .end = END, .padding = PADDING, .unknown = UNKNOWN, .mask = count + 1};
    return take_fingerprint(u, error);
}

bool unigram_open(Tokenizer *t, Error *error) {
    const Bytes model = buffer_bytes(&t->files[TOKENIZER_SENTENCEPIECE]);
    if (!is_unigram_model(model))
        return FAIL(error, BAD_INPUT,
                    "the SentencePiece model must be a unigram one, as XLM-R's is");
    return open_model(t, error) &&
           (t->files[TOKENIZER_JSON].size > 0 ||
            tokenizer_keep_json(t, unigram_json_from_model(((Unigram *)t)->pieces, model), error));
}

static bool read_json(Tokenizer *t, json_t *root, Error *error) {
    buffer_clear(&t->files[TOKENIZER_SENTENCEPIECE]);
    return unigram_model_from_json(root, &t->files[TOKENIZER_SENTENCEPIECE], error) &&
           open_model(t, error);
}

static void release(Tokenizer *tokenizer) {
    sentencepiece_destroy(((Unigram *)tokenizer)->pieces);
}

const TokenizerKind unigram_kind = {
    .state_size = sizeof(Unigram),
    .config = "{\n  \"tokenizer_class\": \"XLMRobertaTokenizer\"\n}\n",
    .accepts = is_unigram_json,
    .read = read_json,
    .release = release,
    .encode = encode,
};

bool names_unigram(const char *name, int64_t *pieces) {
    static const char prefix[] = "unigram:";
    if (strncasecmp(name, prefix, strlen(prefix)) != 0) return false;
    if (!text_to_integer(name + strlen(prefix), pieces) || *pieces < 8 || *pieces > 1 << 22)
        *pieces = 0;
    return true;
}

static bool sample_sentences(Reservoir *r, const PairFiles *files, Error *error) {
    enum { LONGEST = 1024 };
    PairReader reader = {.files = files};
    bool ok = true;
    for (Bytes sides[2]; ok && (ok = pair_reader_next(&reader, sides, error)) && sides[0].data;)
        if (text_trim(sides[0]).size > 0 && text_trim(sides[1]).size > 0)
            ok = reservoir_offer(r, text_cut(sides[0], LONGEST), error) &&
                 reservoir_offer(r, text_cut(sides[1], LONGEST), error);
    pair_reader_close(&reader);
    return ok && (r->seen > 0 || FAIL(error, BAD_INPUT, "%s holds no pairs to train a tokenizer on",
                                      path_short(inputs_at(files->inputs, 0)->path)));
}

Tokenizer *tokenizer_train_unigram(const PairFiles *files, int64_t pieces, Error *error) {
    if (pieces == 0) {
        error_set(error, BAD_INPUT,
                  "in unigram:N, N must be a number of pieces from 8 to 4,194,304");
        return NULL;
    }
    /* SentencePiece takes about 20 bytes for each character, and exits past 2^31 of them. */
    enum { MEAN_BYTES = 512, MOST_BYTES = 1 << 30 };
    const size_t capacity = pieces < 25000 ? 500000 : 20 * (size_t)pieces;
    const size_t bytes = capacity < MOST_BYTES / MEAN_BYTES ? capacity * MEAN_BYTES : MOST_BYTES;
    Reservoir r;
    Tokenizer *t =
        reservoir_create(&r, capacity, bytes, error) && sample_sentences(&r, files, error)
            ? tokenizer_create(&unigram_kind, error)
            : NULL;
    if (t && r.count >= 100000)
        say("Training a tokenizer of %s pieces on %s sentences", label_count(pieces).text,
            label_count((int64_t)r.count).text);
    const bool ok = t &&
                    sentencepiece_train(r.sentences, r.count, pieces,
                                        &t->files[TOKENIZER_SENTENCEPIECE], error) &&
                    unigram_open(t, error);
    if (t && !ok && strstr(error->message, "required_chars"))
        error_set(error, BAD_INPUT,
                  "unigram:%lld has fewer pieces than the text has characters; ask for more",
                  (long long)pieces);
    reservoir_free(&r);
    if (!ok) tokenizer_destroy(t);
    return ok ? t : NULL;
}
