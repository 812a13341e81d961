/* Text to token ids and back. Every kind is stored as Hugging Face stores it, so transformers opens
 * it too. A tokenizer owns copies of its files and never changes, so any number of threads may use
 * it. load.h creates one. */
#pragma once

#include "common/base/files.h"
#include "common/base/rows.h"

enum {
    TOKENIZER_JSON,
    TOKENIZER_SENTENCEPIECE,
    TOKENIZER_VOCABULARY,
    TOKENIZER_MERGES,
    TOKENIZER_WORDS,
    TOKENIZER_CONFIG,
    TOKENIZER_SPECIALS,
    TOKENIZER_FILES
};
#define TOKENIZER_FILE_NAMES                                                                       \
    "tokenizer.json", "sentencepiece.bpe.model", "vocab.json", "merges.txt", "vocab.txt",          \
        "tokenizer_config.json", "special_tokens_map.json"
extern const char *const tokenizer_file_names[TOKENIZER_FILES];

/* The special tokens; -1 for those that a tokenizer lacks. One for sentences has all five. One for
 * running text has at most `end`, which goes between documents. */
typedef struct {
    int32_t start, end, padding, unknown, mask;
} Specials;

static inline bool is_special(const Specials *s, int32_t id) {
    return id == s->start || id == s->end || id == s->padding || id == s->unknown || id == s->mask;
}

/* A kind's own state follows this in a larger struct. */
typedef struct {
    const struct TokenizerKind *kind;
    int64_t size;
    uint64_t fingerprint; /* equal for tokenizers that give the same ids */
    Specials specials;
    /* The last place at which running text can be divided without changing its ids, or 0. NULL if
     * any place will do. */
    size_t (*last_break)(Bytes text);
    Buffer files[TOKENIZER_FILES]; /* empty for those that it does without */
} Tokenizer;

static inline bool tokenizer_is_for_sentences(const Tokenizer *tokenizer) {
    return tokenizer->specials.mask >= 0;
}

/* 0 for NULL. */
static inline uint64_t tokenizer_fingerprint(const Tokenizer *tokenizer) {
    return tokenizer ? tokenizer->fingerprint : 0;
}

/* Accepts NULL. */
void tokenizer_destroy(Tokenizer *tokenizer);

/* What saving writes to one of the files; empty for one that it does without. */
Bytes tokenizer_file(const Tokenizer *tokenizer, int file);
bool tokenizer_has_default_config(const Tokenizer *tokenizer);

/* Into a folder that holds no other tokenizer. */
bool tokenizer_save(const Tokenizer *tokenizer, const char *folder, Error *error);

/* Appends the ids of valid UTF-8, as int32. Only a table of characters can lack an id: then it
 * fails, having taken what came before that character off `text`. */
bool tokenizer_encode(const Tokenizer *tokenizer, Bytes *text, Buffer *ids, Error *error);

/* The same between the start and end ids, and cut to `longest` with those. */
bool tokenizer_encode_sentence(const Tokenizer *tokenizer, Bytes text, int64_t longest, Buffer *ids,
                               Error *error);

/* Appends the bytes of an id of running text, which need not be whole characters. One that the
 * tokenizer lacks, as in a padded vocabulary, becomes U+FFFD. */
void tokenizer_decode(const Tokenizer *tokenizer, int32_t id, Buffer *out);

/* Token ids are kept in a Buffer, as int32. */
static inline const int32_t *ids_of(Bytes ids) {
    return (const void *)ids.data;
}

static inline int64_t id_count(Bytes ids) {
    return (int64_t)(ids.size / sizeof(int32_t));
}

static inline void ids_append(Buffer *ids, int32_t id) {
    buffer_append(ids, &id, sizeof id);
}
