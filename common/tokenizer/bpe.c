/* GPT-2's byte-level BPE (Radford et al., 2019). A pattern cuts text into words, and most words are
 * then one id that a table has ready. */
#define PCRE2_CODE_UNIT_WIDTH 8

#include "common/base/hash.h"
#include "common/base/text.h"
#include "common/tokenizer/kind.h"
#include "common/tokenizer/merges.h"

#include <pcre2.h>
#include <utf8proc.h>

#define END_OF_TEXT "<|endoftext|>"
/* Unicode's White_Space, which PCRE2's \s is not quite. */
#define SPACE "\\t-\\r\\x{85}\\p{Z}"
#define WORDS                                                                                      \
    "'(?:[stmd]|re|ve|ll)| ?\\p{L}++| ?\\p{N}++| ?[^" SPACE "\\p{L}\\p{N}]++"                      \
    "|[" SPACE "]+(?![^" SPACE "])|[" SPACE "]++"

/* Memory goes by the highest id, so only this many below it may lack a token. */
enum { MOST_GAPS = 1 << 16, BYTE_CHARACTERS = 256 + 68 };

typedef struct {
    Tokenizer base;
    Rows pieces; /* the bytes of each id */
    Merges merges;
    int32_t *word_ids; /* a hash table of id + 1, for each piece that as a word gives its own id */
    size_t mask;
    Buffer added; /* ids that stand for their text wherever it appears */
    bool starts_added[256];
    pcre2_code *words;
} Bpe;

static bool accepts(json_t *root) {
    static const char *const unsupported[] = {"dropout", "continuing_subword_prefix",
                                              "end_of_word_suffix", "byte_fallback",
                                              "ignore_merges"};
    for (size_t i = 0; i < LENGTH(unsupported); i++)
        if (is_set(model_field(root, unsupported[i]))) return false;
    const json_t *added = json_object_get(root, "added_tokens");
    for (size_t i = 0; i < json_array_size(added); i++) {
        const json_t *token = json_array_get(added, i);
        if (is_set(json_object_get(token, "lstrip")) || is_set(json_object_get(token, "rstrip")) ||
            is_set(json_object_get(token, "single_word")))
            return false;
    }
    const json_t *splitter = json_object_get(root, "pre_tokenizer");
    return json_is_array(model_field(root, "merges")) &&
           !is_set(json_object_get(root, "normalizer")) &&
           part_is(root, "pre_tokenizer", "ByteLevel") &&
           !is_set(json_object_get(splitter, "add_prefix_space")) &&
           !json_is_false(json_object_get(splitter, "use_regex"));
}

/* The files write a byte as itself where that is visible, and as a character from U+0100
 * otherwise. */
static void map_byte_characters(int byte_of[BYTE_CHARACTERS]) {
    for (int i = 0; i < BYTE_CHARACTERS; i++) byte_of[i] = -1;
    for (int byte = 0, spare = 256; byte < 256; byte++) {
        const bool visible = byte > ' ' && (byte < 0x7f || byte > 0xa0) && byte != 0xad;
        byte_of[visible ? byte : spare++] = byte;
    }
}

static void append_token_bytes(Buffer *out, const char *token, const int byte_of[BYTE_CHARACTERS]) {
    for (Bytes rest = bytes_of(token); rest.size > 0;) {
        const int32_t code = text_next(&rest);
        if (code >= 0 && code < BYTE_CHARACTERS && byte_of[code] >= 0)
            buffer_append(out, &(unsigned char){(unsigned char)byte_of[code]}, 1);
        else
            text_append_character(out, code);
    }
}

typedef struct {
    const char *text;
    bool added;
} Token;

static bool set_token(Bpe *b, Token *tokens, size_t end, const json_t *number, Token token,
                      Error *error) {
    const json_int_t id = json_is_integer(number) ? json_integer_value(number) : -1;
    if (id < 0 || (size_t)id >= end || !*token.text)
        return FAIL(error, BAD_INPUT, "the token '%s' has no valid id", token.text);
    tokens[id] = token;
    if (id >= b->base.size) b->base.size = id + 1;
    return true;
}

static bool read_pieces(Bpe *b, json_t *root, Error *error) {
    json_t *vocabulary = model_field(root, "vocab"), *added = json_object_get(root, "added_tokens"),
           *value;
    const size_t end = json_object_size(vocabulary) + json_array_size(added) + MOST_GAPS;
    Token *tokens = calloc(end, sizeof *tokens);
    bool ok = tokens || FAIL_MEMORY(error);
    const char *text;
    size_t i;
    json_object_foreach (vocabulary, text, value)
        ok = ok && set_token(b, tokens, end, value, (Token){.text = text}, error);
    json_array_foreach (added, i, value)
        ok =
            ok && set_token(b, tokens, end, json_object_get(value, "id"),
                            (Token){.text = json_get_text(value, "content"), .added = true}, error);

    int byte_of[BYTE_CHARACTERS];
    map_byte_characters(byte_of);

    memset(b->merges.byte_ids, -1, sizeof b->merges.byte_ids);
    for (int32_t id = 0; ok && id < b->base.size; id++) {
        if (tokens[id].added) {
            rows_add(&b->pieces, bytes_of(tokens[id].text));
            ids_append(&b->added, id);
            b->starts_added[(unsigned char)*tokens[id].text] = true;
            if (strcmp(tokens[id].text, END_OF_TEXT) == 0) b->base.specials.end = id;
            continue;
        }
        if (tokens[id].text) append_token_bytes(&b->pieces.data, tokens[id].text, byte_of);
        rows_end(&b->pieces);
        ok = rows_check(&b->pieces, error);
        if (ok && rows_at(&b->pieces, (size_t)id).size == 1)
            b->merges.byte_ids[(unsigned char)*rows_at(&b->pieces, (size_t)id).data] = id;
    }
    free(tokens);
    for (int byte = 0; ok && byte < 256; byte++)
        if (b->merges.byte_ids[byte] < 0)
            ok = FAIL(error, BAD_INPUT, "the byte 0x%02x has no id", byte);
    return ok && rows_check(&b->pieces, error) && buffer_check(&b->added, error);
}

static int32_t id_named(const json_t *vocabulary, const char *name) {
    const json_t *id = json_object_get(vocabulary, name);
    return id ? (int32_t)json_integer_value(id) : -1;
}

/* "left right", or in newer files a list of the two. */
static bool read_merge(const json_t *vocabulary, const json_t *rule, Buffer *text, Merge *merge) {
    const char *left = json_string_value(json_array_get(rule, 0)),
               *right = json_string_value(json_array_get(rule, 1));
    buffer_clear(text);
    if (left && right) buffer_printf(text, "%s %s", left, right);
    buffer_append(text, json_string_value(rule), json_string_length(rule));
    char *space = text->failed ? NULL : strchr(text->data, ' ');
    if (!space) return false;
    *space = '\0';
    merge->left = id_named(vocabulary, text->data);
    merge->right = id_named(vocabulary, space + 1);
    memmove(space, space + 1, strlen(space + 1) + 1);
    merge->merged = id_named(vocabulary, text->data);
    return merge->left >= 0 && merge->right >= 0 && merge->merged >= 0;
}

static bool read_merges(Bpe *b, const json_t *root, Error *error) {
    const json_t *rules = model_field(root, "merges");
    SCOPED(buffer_free) Buffer text = {0};
    bool ok = merges_create(&b->merges, json_array_size(rules), error);
    b->base.fingerprint = hash_bytes(buffer_bytes(&b->pieces.data), (uint64_t)b->base.size);
    for (size_t i = 0; ok && i < json_array_size(rules); i++) {
        Merge merge = {.rank = (int32_t)i + 1};
        ok = read_merge(model_field(root, "vocab"), json_array_get(rules, i), &text, &merge) ||
             FAIL(error, BAD_INPUT, "merge %zu is not of two tokens of the vocabulary into a third",
                  i + 1);
        if (ok) merges_add(&b->merges, merge);
        b->base.fingerprint =
            hash_bytes((Bytes){(const char *)&merge, sizeof merge}, b->base.fingerprint);
    }
    return ok;
}

static int32_t *word_slot(const Bpe *b, Bytes word) {
    for (size_t at = hash_bytes(word, 0);; at++) {
        int32_t *slot = &b->word_ids[at & b->mask];
        if (*slot == 0 || bytes_same(rows_at(&b->pieces, (size_t)*slot - 1), word)) return slot;
    }
}

static bool index_words(Bpe *b, Error *error) {
    for (b->mask = 1; b->mask < 2 * (size_t)b->base.size;) b->mask = 2 * b->mask + 1;
    b->word_ids = calloc(b->mask + 1, sizeof *b->word_ids);
    Buffer scratch = {0}, ids = {0};
    for (int32_t id = 0; b->word_ids && id < b->base.size; id++) {
        const Bytes piece = rows_at(&b->pieces, (size_t)id);
        buffer_clear(&ids);
        merges_apply(&b->merges, piece, &scratch, &ids);
        if (ids.size == sizeof id && *ids_of(buffer_bytes(&ids)) == id)
            *word_slot(b, piece) = id + 1;
    }
    buffer_free(&scratch);
    buffer_free(&ids);

    int code;
    size_t place;
    b->words = pcre2_compile((PCRE2_SPTR)WORDS, PCRE2_ZERO_TERMINATED, PCRE2_UTF | PCRE2_ANCHORED,
                             &code, &place, NULL);
    /* Where there is no compiler for this processor, the pattern is interpreted. */
    if (b->words) (void)pcre2_jit_compile(b->words, PCRE2_JIT_COMPLETE);
    return (b->word_ids && b->words) || FAIL_MEMORY(error);
}

/* No word runs on from something visible into white space. */
static size_t last_break(Bytes text) {
    for (size_t at = text.size; at-- > 1;) {
        if (!strchr(" \t\r\n", text.data[at])) continue;
        size_t start = at - 1;
        while (start > 0 && (text.data[start] & 0xc0) == 0x80) start--;
        const int32_t code = text_next(&(Bytes){text.data + start, at - start});
        const utf8proc_category_t category = utf8proc_category(code);
        if (category < UTF8PROC_CATEGORY_ZS) return at;
    }
    return 0;
}

static bool read_model(Tokenizer *tokenizer, json_t *root, Error *error) {
    Bpe *b = (Bpe *)tokenizer;
    tokenizer->last_break = last_break;
    return read_pieces(b, root, error) && read_merges(b, root, error) && index_words(b, error);
}

static void release(Tokenizer *tokenizer) {
    Bpe *b = (Bpe *)tokenizer;
    rows_free(&b->pieces);
    merges_destroy(&b->merges);
    free(b->word_ids);
    buffer_free(&b->added);
    pcre2_code_free(b->words);
}

json_t *bpe_json(Bytes vocabulary_text, Bytes merges, Error *error) {
    if (!check_token_lines(merges, "the file of merges", error)) return NULL;
    json_t *vocabulary = json_parse_object(vocabulary_text, "the vocabulary", error);
    if (!vocabulary) return NULL;
    json_t *rules = json_array(), *added = json_array();
    merges = text_skip_bom(merges);
    for (Bytes line; text_next_line(&merges, &line);)
        if (line.size > 0 && !bytes_start_with(line, "#version"))
            json_array_append_new(rules, json_stringn(line.data, line.size));
    if (id_named(vocabulary, END_OF_TEXT) >= 0)
        json_array_append_new(added,
                              added_token_json(END_OF_TEXT, id_named(vocabulary, END_OF_TEXT)));
    json_t *bytes = json_pack("{ss sb sb sb}", "type", "ByteLevel", "add_prefix_space", false,
                              "trim_offsets", false, "use_regex", true);
    json_t *root =
        json_pack("{ss so sn sO sO so s{ss so so}}", "version", "1.0", "added_tokens", added,
                  "normalizer", "pre_tokenizer", bytes, "post_processor", bytes, "decoder", bytes,
                  "model", "type", "BPE", "vocab", vocabulary, "merges", rules);
    if (!root) (void)FAIL_MEMORY(error);
    return root;
}

typedef struct {
    pcre2_match_data *match;
    Buffer scratch;
} Encoding;

static bool encode_words(const Bpe *b, Encoding *e, Bytes text, Buffer *ids, Error *error) {
    for (size_t at = 0, end; at < text.size; at = end) {
        if (pcre2_match(b->words, (PCRE2_SPTR)text.data, text.size, at, PCRE2_NO_UTF_CHECK,
                        e->match, NULL) < 0)
            return FAIL(error, FAILURE, "the text cannot be cut into words");
        end = pcre2_get_ovector_pointer(e->match)[1];
        const Bytes word = {text.data + at, end - at};
        const int32_t whole = *word_slot(b, word);
        if (whole > 0)
            ids_append(ids, whole - 1);
        else
            merges_apply(&b->merges, word, &e->scratch, ids);
    }
    return true;
}

/* The longest added token at the start of the text, or -1. */
static int32_t added_at(const Bpe *b, Bytes text) {
    const Bytes added = buffer_bytes(&b->added);
    int32_t found = -1;
    size_t longest = 0;
    for (int64_t i = 0; i < id_count(added); i++) {
        const Bytes token = rows_at(&b->pieces, (size_t)ids_of(added)[i]);
        if (token.size <= longest || token.size > text.size ||
            memcmp(token.data, text.data, token.size) != 0)
            continue;
        found = ids_of(added)[i];
        longest = token.size;
    }
    return found;
}

/* Divides the text at the added tokens, and encodes what lies between. */
static bool encode_around(const Bpe *b, Encoding *e, Bytes text, Buffer *ids, Error *error) {
    size_t start = 0;
    for (size_t at = 0; at < text.size; at++) {
        const int32_t id =
            b->starts_added[(unsigned char)text.data[at]] ? added_at(b, bytes_after(text, at)) : -1;
        if (id < 0) continue;
        if (!encode_words(b, e, (Bytes){text.data + start, at - start}, ids, error)) return false;
        ids_append(ids, id);
        start = at + rows_at(&b->pieces, (size_t)id).size;
        at = start - 1;
    }
    return encode_words(b, e, bytes_after(text, start), ids, error);
}

static bool encode(const Tokenizer *tokenizer, Bytes *text, Buffer *ids, Error *error) {
    Encoding e = {.match = pcre2_match_data_create(1, NULL)};
    bool ok =
        e.match ? encode_around((const Bpe *)tokenizer, &e, *text, ids, error) : FAIL_MEMORY(error);
    if (ok) *text = bytes_after(*text, text->size);
    pcre2_match_data_free(e.match);
    buffer_free(&e.scratch);
    return ok;
}

static void decode(const Tokenizer *tokenizer, int32_t id, Buffer *out) {
    const Bytes piece = rows_at(&((const Bpe *)tokenizer)->pieces, (size_t)id);
    buffer_append(out, piece.data, piece.size);
}

const TokenizerKind bpe_kind = {
    .state_size = sizeof(Bpe),
    .config = "{\n  \"tokenizer_class\": \"GPT2Tokenizer\"\n}\n",
    .accepts = accepts,
    .read = read_model,
    .release = release,
    .encode = encode,

    .decode = decode,
};
