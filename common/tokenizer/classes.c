#include "common/tokenizer/classes.h"

#include "common/base/path.h"
#include "common/tokenizer/models/token_model.h"
#include "common/tokenizer/tokenizer.h"

/* The first step of a type, also within sequences; or NULL. */
static json_t *find_step(json_t *step, const char *type) {
    static const char *const lists[] = {"normalizers", "pretokenizers", "decoders"};
    if (strcmp(json_get_text(step, "type"), type) == 0) return step;
    json_t *found = NULL;
    for (size_t k = 0; k < LENGTH(lists); k++) {
        const json_t *inner = json_object_get(step, lists[k]);
        for (size_t i = 0; !found && i < json_array_size(inner); i++)
            found = find_step(json_array_get(inner, i), type);
    }
    return found;
}

/* Makes a switch of the configuration and a field of a step agree. */
static bool override(json_t *config, const char *key, json_t *step, const char *field,
                     json_t *fallback, bool inferred, Error *error) {
    if (inferred && !json_object_get(config, key))
        json_object_set(config, key,
                        json_given(step, field) ? json_boolean(is_set(step, field)) : fallback);
    bool on;
    if (!json_read_boolean(config, key, false, &on, error)) return false;
    json_object_set(step, field, json_given(config, key) ? json_boolean(on) : fallback);
    return true;
}

static bool apply_byte_level(json_t *root, json_t *config, bool inferred, Error *error) {
    json_t *step = find_step(json_object_get(root, "pre_tokenizer"), "ByteLevel");
    return override(config, "add_prefix_space", step, "add_prefix_space", json_false(), inferred,
                    error);
}

static bool apply_bert(json_t *root, json_t *config, bool inferred, Error *error) {
    json_t *step = find_step(json_object_get(root, "normalizer"), "BertNormalizer");
    return override(config, "do_lower_case", step, "lowercase", json_true(), inferred, error) &&
           override(config, "tokenize_chinese_chars", step, "handle_chinese_chars", json_true(),
                    inferred, error) &&
           override(config, "strip_accents", step, "strip_accents", json_null(), inferred, error);
}

/* Llama 2's own file prepends the space in a normalizer, and strips it in a decoder. */
static bool apply_metaspace(json_t *root, json_t *config, bool inferred, Error *error) {
    (void)inferred;
    bool prepends;
    if (!json_read_boolean(config, "add_prefix_space", true, &prepends, error)) return false;
    if (prepends) return true;
    json_t *decoder = json_object_get(root, "decoder");
    json_t *const metaspaces[] = {find_step(json_object_get(root, "pre_tokenizer"), "Metaspace"),
                                  find_step(decoder, "Metaspace")};
    for (size_t i = 0; i < LENGTH(metaspaces); i++) {
        json_object_del(metaspaces[i], "add_prefix_space");
        json_object_set_new(metaspaces[i], "prepend_scheme", json_string("never"));
    }
    json_object_set_new(find_step(json_object_get(root, "normalizer"), "Prepend"), "prepend",
                        json_string(""));
    json_object_set_new(find_step(decoder, "Strip"), "start", json_integer(0));
    return true;
}

#define FAIRSEQ_TOKENS                                                                             \
    { "<s>", "</s>", "<unk>", "<pad>", "<s>", "</s>", "<mask>" }

enum { PLAIN, GPT2, QWEN2, LLAMA, ROBERTA, XLM_ROBERTA, BERT };

static const TokenizerClass classes[] = {
    [PLAIN] = {.names = "PreTrainedTokenizerFast "},
    [GPT2] = {.names = "GPT2Tokenizer ",
              .tokens = {END_OF_TEXT, END_OF_TEXT, END_OF_TEXT},
              .apply = apply_byte_level},
    [QWEN2] = {.names = "Qwen2Tokenizer ",
               .tokens = {NULL, END_OF_TEXT, END_OF_TEXT, END_OF_TEXT},
               .apply = apply_byte_level},
    [LLAMA] = {.names = "LlamaTokenizer ",
               .tokens = {"<s>", "</s>", "<unk>"},
               .apply = apply_metaspace},
    [ROBERTA] = {.names = "RobertaTokenizer ",
                 .tokens = FAIRSEQ_TOKENS,
                 .frames = true,
                 .apply = apply_byte_level},
    [XLM_ROBERTA] = {.names = "XLMRobertaTokenizer ",
                     .tokens = FAIRSEQ_TOKENS,
                     .frames = true,
                     .apply = apply_metaspace},
    [BERT] = {.names = "BertTokenizer DistilBertTokenizer ElectraTokenizer ",
              .tokens = {NULL, NULL, "[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]"},
              .frames = true,
              .apply = apply_bert},
};

const TokenizerClass *tokenizer_class_named(const char *name) {
    const size_t size = strlen(name) - (path_ends_with(name, "Fast") ? strlen("Fast") : 0);
    for (size_t i = 0; i < LENGTH(classes); i++)
        for (const char *known = classes[i].names; *known; known = strchr(known, ' ') + 1)
            if (strncmp(known, name, size) == 0 && known[size] == ' ') return &classes[i];
    return &classes[PLAIN];
}

const TokenizerClass *tokenizer_class_of(const json_t *root) {
    const json_t *model = json_object_get(root, "model"),
                 *vocabulary = json_object_get(model, "vocab");
    if (json_is_array(vocabulary)) {
        const bool of_fairseq =
            bytes_equal(string_bytes(json_array_get(json_array_get(vocabulary, 1), 0)), "<pad>");
        return &classes[of_fairseq && !is_set(root, "post_processor") ? XLM_ROBERTA : PLAIN];
    }
    if (part_is(root, "normalizer", "BertNormalizer") &&
        part_is(root, "pre_tokenizer", "BertPreTokenizer"))
        return &classes[vocabulary_id(vocabulary, "[CLS]") >= 0 ? BERT : PLAIN];
    if (is_set(root, "normalizer") || !part_is(root, "pre_tokenizer", "ByteLevel") ||
        !is_not_false(json_object_get(root, "pre_tokenizer"), "use_regex") ||
        !json_given(model, "merges") || is_set(model, "ignore_merges") ||
        is_set(model, "unk_token"))
        return &classes[PLAIN];
    return &classes[part_is(root, "post_processor", "RobertaProcessing") ? ROBERTA : GPT2];
}
