/* Text to token ids and back, as the tokenizers library does it from a tokenizer.json. A tokenizer
 * owns copies of its files and never changes, so any number of threads may use it. load.h and
 * training/training.h create one. */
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
    TOKENIZER_ADDED,
    TOKENIZER_CHAT_TEMPLATE,  /* common/chat/ reads it */
    TOKENIZER_ORIGINAL_MODEL, /* it is only carried along */
    TOKENIZER_FILES
};
#define TOKENIZER_FILE_NAMES                                                                       \
    "tokenizer.json", "sentencepiece.bpe.model", "vocab.json", "merges.txt", "vocab.txt",          \
        "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",                   \
        "chat_template.jinja", "tokenizer.model"
extern const char *const tokenizer_file_names[TOKENIZER_FILES];

#define END_OF_TEXT "<|endoftext|>"

/* Of the ids that a post-processor puts around a text: how many, and which. */
typedef struct {
    int32_t before, after;
    uint64_t hash;
} Framing;

Framing framing_of(Bytes prefix, Bytes suffix);

/* The special tokens; -1 for those that a tokenizer lacks. One for sentences has all five. */
typedef struct {
    int32_t start, end, padding, unknown, mask;
    Framing framing;
} Specials;

static inline bool is_special(const Specials *s, int32_t id) {
    return id == s->start || id == s->end || id == s->padding || id == s->unknown || id == s->mask;
}

typedef struct {
    int64_t size, added_count; /* of all its ids, and of those that follow its own vocabulary */
    uint64_t fingerprint;      /* of its tokens, and of how it cuts text. Stores record it */
    uint64_t options;          /* a hash of whatever else changes the ids of a text */
    Specials specials;
    Buffer prefix, suffix; /* the ids that its post-processor puts around a text */
    bool for_sentences;    /* it puts the start and the end around one, and has a mask */
    bool for_text;         /* it is not for sentences, or is byte-level and so serves both */
    bool of_characters;
    bool cuts_left;                /* transformers would cut a long text at its start */
    Buffer files[TOKENIZER_FILES]; /* as they are saved; empty for those that it does without */
    struct Pipeline *pipeline;
} Tokenizer;

/* 0 for NULL. */
static inline uint64_t tokenizer_fingerprint(const Tokenizer *tokenizer) {
    return tokenizer ? tokenizer->fingerprint : 0;
}

/* Accepts NULL. */
void tokenizer_destroy(Tokenizer *tokenizer);

/* Into a folder that holds no other tokenizer. Unless `context` is 0, the saved model_max_length is
 * at most that. */
bool tokenizer_save(const Tokenizer *tokenizer, const char *folder, int64_t context, Error *error);

/* Valid UTF-8 that is to be encoded. */
typedef struct {
    Bytes text;       /* after a failure, it begins at the fault where that is known */
    bool continues;   /* it follows a cut that tokenizer_last_break chose */
    bool after_token; /* it follows a special token */
    bool literal;     /* special tokens in it are only text */
    int64_t unknown;  /* grows by the bytes that became <unk>, or were dropped for want of an id */
    bool blank;       /* tokenizer_encode_sentence sets it if the text itself gave no ids */
    Buffer *cache;    /* of words, to be kept for this thread's further passages; or NULL */
} Passage;

/* Appends its ids as int32, without the prefix and suffix. A table of characters fails on one that
 * it lacks, having appended the ids before it. */
bool tokenizer_encode(const Tokenizer *tokenizer, Passage *passage, Buffer *ids, Error *error);

/* The same between the prefix and the suffix, and cut to `longest` as sentence_append cuts. A model
 * needs a token, so what would have no ids at all is the end token, or without one the id 0. */
bool tokenizer_encode_sentence(const Tokenizer *tokenizer, Passage *passage, int64_t longest,
                               Buffer *ids, Error *error);

/* Appends a sentence's ids, cut to `longest` before the suffix, as transformers cuts them. */
void sentence_append(Buffer *ids, Bytes sentence, int64_t longest, Framing framing);

/* Fails unless it can encode sentences, and where `masked` hide their tokens. */
bool tokenizer_check_sentences(const Tokenizer *tokenizer, bool masked, Error *error);

/* A place near the end at which the text can be cut without changing its ids, whatever follows it.
 * 0 if none is found. */
size_t tokenizer_last_break(const Tokenizer *tokenizer, Bytes text);

/* Appends an id's bytes, which need not be whole characters. The `first` of a text loses the space
 * that encoding put before it. An id that the tokenizer lacks becomes U+FFFD. */
void tokenizer_decode(const Tokenizer *tokenizer, int32_t id, bool first, Buffer *out);

/* Whether it is a special token, such as the end of a document, which stands for no text. */
bool tokenizer_is_marker(const Tokenizer *tokenizer, int32_t id);

/* A special token in a text. */
typedef struct {
    int32_t id;           /* -1 where there is none, and it then lies at the text's end */
    size_t first, end;    /* of its own bytes */
    size_t before, after; /* the same with any white space that it takes in */
} MarkerMatch;

/* The first from `from` on. */
MarkerMatch tokenizer_find_marker(const Tokenizer *tokenizer, Bytes text, size_t from);

/* Fails, naming the token, unless a model with `vocab` rows has one for each of these ids. */
bool tokenizer_check_ids(const Tokenizer *tokenizer, Bytes ids, int64_t vocab, Error *error);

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

static inline bool ids_have(Bytes ids, int32_t id) {
    for (int64_t i = 0; i < id_count(ids); i++)
        if (ids_of(ids)[i] == id) return true;
    return false;
}
