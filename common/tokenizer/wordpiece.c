/* BERT's WordPiece (Devlin et al., 2019), so that such encoders can be scored beside ours. */
#include "common/base/hash.h"
#include "common/base/text.h"
#include "common/tokenizer/kind.h"

#include <ctype.h>
#include <utf8proc.h>

enum { LONGEST_WORD = 100 }; /* characters; a longer one is unknown */

typedef struct {
    Tokenizer base;
    json_t *vocabulary;
    bool lower, strip_accents, split_han;
} WordPiece;

static bool accepts(json_t *root) {
    return part_is(root, "normalizer", "BertNormalizer") &&
           part_is(root, "pre_tokenizer", "BertPreTokenizer") &&
           strcmp(json_get_text(json_object_get(root, "model"), "continuing_subword_prefix"),
                  "##") == 0 &&
           !model_field(root, "merges");
}

static int32_t id_of(const WordPiece *w, const char *piece) {
    const json_t *id = json_object_get(w->vocabulary, piece);
    return id ? (int32_t)json_integer_value(id) : -1;
}

static bool read_model(Tokenizer *t, json_t *root, Error *error) {
    WordPiece *w = (WordPiece *)t;
    const json_t *rules = json_object_get(root, "normalizer"),
                 *strip = json_object_get(rules, "strip_accents");
    w->vocabulary = json_incref(model_field(root, "vocab"));
    w->lower = is_set(json_object_get(rules, "lowercase"));
    w->strip_accents = json_is_boolean(strip) ? json_is_true(strip) : w->lower;
    w->split_han = is_set(json_object_get(rules, "handle_chinese_chars"));
    t->fingerprint = (uint64_t)(w->lower | w->strip_accents << 1 | w->split_han << 2);
    const char *token;
    const json_t *number;
    json_object_foreach (w->vocabulary, token, number) {
        const json_int_t id = json_is_integer(number) ? json_integer_value(number) : -1;
        if (id < 0 || id >= 1 << 24)
            return FAIL(error, BAD_INPUT, "the token '%s' has no valid id", token);
        if (id >= t->size) t->size = id + 1;
        t->fingerprint += hash_bytes(bytes_of(token), (uint64_t)id);
    }
    t->specials = (Specials){.start = id_of(w, "[CLS]"),
                             .end = id_of(w, "[SEP]"),
                             .padding = id_of(w, "[PAD]"),
                             .unknown = id_of(w, "[UNK]"),
                             .mask = id_of(w, "[MASK]")};
    return !is_special(&t->specials, -1) ||
           FAIL(error, BAD_INPUT, "one of [CLS], [SEP], [PAD], [UNK] and [MASK] has no id");
}

static void release(Tokenizer *tokenizer) {
    json_decref(((WordPiece *)tokenizer)->vocabulary);
}

static bool read_switches(Bytes text, bool *split_han, bool *lower, bool *strip_accents,
                          Error *error) {
    const char *name = tokenizer_file_names[TOKENIZER_CONFIG];
    /* transformers writes a model_max_length of "no limit" as a whole number of 31 digits. */
    json_auto_t *config =
        text.data ? json_parse(text, JSON_DECODE_INT_AS_REAL, name, error) : json_object();
    if (!config) return false;
    const bool ok = json_read_boolean(config, "tokenize_chinese_chars", true, split_han, error) &&
                    json_read_boolean(config, "do_lower_case", true, lower, error) &&
                    json_read_boolean(config, "strip_accents", *lower, strip_accents, error);
    return ok || FAIL_WITHIN(error, "%s", name);
}

json_t *wordpiece_json(Bytes words, Bytes config_text, Error *error) {
    bool split_han, lower, strip_accents;
    if (!check_token_lines(words, "vocab.txt", error) ||
        !read_switches(config_text, &split_han, &lower, &strip_accents, error))
        return NULL;
    json_t *vocabulary = json_object();
    json_int_t id = 0;
    words = text_skip_bom(words);
    for (Bytes line; text_next_line(&words, &line); id++) {
        char *word = strndup(line.data, line.size);
        json_object_set_new(vocabulary, word, json_integer(id));
        free(word);
    }
    json_t *framing = framing_json("BertProcessing", "[CLS]", json_get_integer(vocabulary, "[CLS]"),
                                   "[SEP]", json_get_integer(vocabulary, "[SEP]"));
    json_t *root = json_pack("{ss s[] s{ss sb sb sb sb} s{ss} so sn s{ss ss ss si so}}", "version",
                             "1.0", "added_tokens", "normalizer", "type", "BertNormalizer",
                             "clean_text", true, "handle_chinese_chars", split_han, "strip_accents",
                             strip_accents, "lowercase", lower, "pre_tokenizer", "type",
                             "BertPreTokenizer", "post_processor", framing, "decoder", "model",
                             "type", "WordPiece", "unk_token", "[UNK]", "continuing_subword_prefix",
                             "##", "max_input_chars_per_word", LONGEST_WORD, "vocab", vocabulary);
    if (!root) (void)FAIL_MEMORY(error);
    return root;
}

/* The blocks of CJK ideographs, as BERT lists them. */
static bool is_han(int32_t c) {
    return (c >= 0x4e00 && c <= 0x9fff) || (c >= 0x3400 && c <= 0x4dbf) ||
           (c >= 0xf900 && c <= 0xfaff) || (c >= 0x20000 && c <= 0x2a6df) ||
           (c >= 0x2a700 && c <= 0x2b81f) || (c >= 0x2b920 && c <= 0x2ceaf) ||
           (c >= 0x2f800 && c <= 0x2fa1f);
}

/* Punctuation and ideographs are words of their own. */
static void append_spaced(const WordPiece *w, int32_t code, Buffer *out) {
    const utf8proc_category_t category = utf8proc_category(code);
    if (w->strip_accents && category == UTF8PROC_CATEGORY_MN) return;
    const bool alone = (code < 0x80 && ispunct(code)) || (w->split_han && is_han(code)) ||
                       (category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO);
    if (alone) buffer_append(out, " ", 1);
    text_append_character(out, w->lower ? utf8proc_tolower(code) : code);
    if (alone) buffer_append(out, " ", 1);
}

/* Leaves words between plain spaces. */
static void normalize(const WordPiece *w, Bytes text, Buffer *out) {
    while (text.size > 0) {
        int32_t parts[8] = {text_next(&text)};
        const int32_t code = parts[0];
        const utf8proc_category_t category = utf8proc_category(code);
        if (code == '\t' || code == '\n' || code == '\r' ||
            (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP))
            buffer_append(out, " ", 1);
        if (code < 0 || code == 0xfffd || category >= UTF8PROC_CATEGORY_ZS) continue;
        const utf8proc_ssize_t count =
            w->strip_accents
                ? utf8proc_decompose_char(code, parts, LENGTH(parts), UTF8PROC_DECOMPOSE, NULL)
                : 1;
        for (utf8proc_ssize_t i = 0; i < count; i++) append_spaced(w, parts[i], out);
    }
}

/* The longest piece first, from left to right. False if there is none at some place. */
static bool encode_word(const WordPiece *w, Bytes word, Buffer *ids) {
    char piece[2 + 4 * LONGEST_WORD + 1] = "##";
    size_t characters = 0;
    for (size_t i = 0; i < word.size; i++) characters += (word.data[i] & 0xc0) != 0x80;
    if (characters > LONGEST_WORD) return false;
    for (const char *name = piece + 2; word.size > 0; name = piece) {
        size_t size = word.size;
        int32_t id = -1;
        memcpy(piece + 2, word.data, size);
        for (; size > 0; size--) {
            piece[2 + size] = '\0';
            if ((id = id_of(w, name)) >= 0) break;
        }
        if (id < 0) return false;
        ids_append(ids, id);
        word = bytes_after(word, size);
    }
    return true;
}

static bool encode(const Tokenizer *tokenizer, Bytes *text, Buffer *ids, Error *error) {
    const WordPiece *w = (const WordPiece *)tokenizer;
    SCOPED(buffer_free) Buffer words = {0};
    normalize(w, *text, &words);
    for (const char *at = buffer_text(&words); *(at += strspn(at, " ")); at += strcspn(at, " ")) {
        const size_t before = ids->size;
        if (encode_word(w, (Bytes){at, strcspn(at, " ")}, ids)) continue;
        ids->size = before;
        ids_append(ids, tokenizer->specials.unknown);
    }
    const bool ok = buffer_check(&words, error);
    *text = bytes_after(*text, text->size);
    return ok;
}

const TokenizerKind wordpiece_kind = {
    .state_size = sizeof(WordPiece),
    .config = "{\n  \"tokenizer_class\": \"PreTrainedTokenizerFast\"\n}\n",
    .accepts = accepts,
    .read = read_model,
    .release = release,
    .encode = encode,
};
