#include "common/tokenizer/settings.h"

#include "common/tokenizer/added_list.h"
#include "common/tokenizer/models/token_model.h"
#include "common/tokenizer/steps/post_processor.h"

#include <math.h>

#define ADDED_KEY "added_tokens_decoder"

/* With the names that are taken for a role when neither the configuration nor its class has one. */
static const struct {
    const char *key, *usual[7];
} roles[TOKEN_ROLES] = {
    [ROLE_BOS] = {"bos_token"},
    [ROLE_EOS] = {"eos_token", {END_OF_TEXT, "<|end_of_text|>", "</s>", "<eos>", "<EOS>", "[EOS]"}},
    [ROLE_UNK] = {"unk_token", {"<unk>", "[UNK]"}},
    [ROLE_PAD] = {"pad_token", {"<pad>", "[PAD]"}},
    [ROLE_CLS] = {"cls_token", {"<s>", "[CLS]"}},
    [ROLE_SEP] = {"sep_token", {"</s>", "[SEP]"}},
    [ROLE_MASK] = {"mask_token", {"<mask>", "[MASK]"}},
};

/* Takes the value, and returns it with whole numbers as integers again. */
static json_t *restore_integers(json_t *value) {
    const double number = json_real_value(value);
    if (json_is_real(value) && number == floor(number) && fabs(number) < 1e15) {
        json_decref(value);
        return json_integer((json_int_t)number);
    }
    for (size_t i = 0; i < json_array_size(value); i++)
        json_array_set_new(value, i, restore_integers(json_incref(json_array_get(value, i))));
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        json_object_iter_set_new(value, at,
                                 restore_integers(json_incref(json_object_iter_value(at))));
    return value;
}

json_t *settings_parse(Bytes text, const char *name, Error *error) {
    return restore_integers(
        json_require_object(json_parse(text, JSON_DECODE_INT_AS_REAL, name, error), name, error));
}

static bool parse_file(json_t **json, const Mapping *files, int file, Error *error) {
    return !files[file].bytes.data ||
           (*json = settings_parse(files[file].bytes, tokenizer_file_names[file], error));
}

bool settings_read(TokenizerSettings *s, const Mapping files[TOKENIZER_FILES], Error *error) {
    if (!parse_file(&s->original, files, TOKENIZER_CONFIG, error)) return false;
    if (!(s->config = s->original ? json_deep_copy(s->original) : json_object()))
        return FAIL_MEMORY(error);
    if (json_given(s->config, ADDED_KEY)) return true;
    json_auto_t *specials = NULL;
    return parse_file(&specials, files, TOKENIZER_SPECIALS, error) &&
           parse_file(&s->added, files, TOKENIZER_ADDED, error) &&
           (!specials || json_object_update(s->config, specials) == 0 || FAIL_MEMORY(error));
}

void settings_free(TokenizerSettings *s) {
    json_decref(s->config);
    json_decref(s->original);
    json_decref(s->added);
}

/* Adds a special token that the configuration names, as a string or with its options. Returns what
 * is to stand there, since the options go into the list of added tokens. */
static json_t *add_named(AddedList *list, json_t *token, const char *key, Error *error) {
    json_t *content = json_is_object(token) ? json_object_get(token, "content") : token;
    if (!json_is_string(content)) {
        json_refuse(token, key, "a token", error);
        return NULL;
    }
    added_list_name(list, json_string_value(content), token);
    return json_object_get(token, "__type") ? token : content;
}

static bool add_named_list(AddedList *list, json_t *tokens, const char *key, Error *error) {
    for (size_t i = 0; i < json_array_size(tokens); i++)
        if (json_array_set(tokens, i, add_named(list, json_array_get(tokens, i), key, error)) != 0)
            return false;
    for (void *at = json_object_iter(tokens); at; at = json_object_iter_next(tokens, at))
        if (json_object_iter_set(tokens, at,
                                 add_named(list, json_object_iter_value(at), key, error)) != 0)
            return false;
    return true;
}

static bool add_all_named(AddedList *list, json_t *config, Error *error) {
    static const char *const lists[] = {"extra_special_tokens", "additional_special_tokens"};
    for (int role = 0; role < TOKEN_ROLES; role++) {
        const char *key = roles[role].key;
        if (json_given(config, key) &&
            json_object_set(config, key,
                            add_named(list, json_object_get(config, key), key, error)) != 0)
            return false;
    }
    for (size_t i = 0; i < LENGTH(lists); i++)
        if (!add_named_list(list, json_object_get(config, lists[i]), lists[i], error)) return false;
    return true;
}

static const char *role_token(const json_t *config, TokenRole role) {
    const json_t *token = json_object_get(config, roles[role].key);
    return json_is_object(token) ? json_get_text(token, "content")
                                 : json_get_text(config, roles[role].key);
}

typedef bool TokenTest(const AddedList *list, const char *content);

static const char *usual_token(const AddedList *list, TokenRole role, TokenTest *has) {
    const char *const *usual = roles[role].usual;
    while (*usual && !has(list, *usual)) usual++;
    return *usual;
}

/* Only a token that is there is taken, where transformers would make up an id for its class's. So
 * the configuration then says that there is none. */
static void assume_role(AddedList *list, json_t *config, const TokenizerClass *class,
                        TokenRole role, const char *usual) {
    if (json_object_get(config, roles[role].key)) return;
    const char *own = class->tokens[role],
               *token = own && added_list_knows(list, own) ? own : usual;
    if (token) added_list_name(list, token, NULL);
    if (token || own)
        json_object_set_new(config, roles[role].key, token ? json_string(token) : json_null());
}

/* A tokenizer with a mask is an encoder's, and needs the other four. Any other needs only an end.
 * A name in the vocabulary may have been learnt from text, so it counts only if all five are there.
 */
static void assume_roles(AddedList *list, json_t *config, const TokenizerClass *class) {
    TokenTest *has = added_list_knows;
    for (TokenRole role = ROLE_UNK; role <= ROLE_MASK; role++)
        if (!usual_token(list, role, added_list_knows)) has = added_list_has;
    assume_role(list, config, class, ROLE_MASK, usual_token(list, ROLE_MASK, has));
    const bool masks = *role_token(config, ROLE_MASK);
    for (TokenRole role = 0; role < ROLE_MASK; role++)
        assume_role(list, config, class, role,
                    masks || role == ROLE_EOS ? usual_token(list, role, has) : NULL);
}

static bool add_framing(const TokenizerSettings *s, const TokenizerClass *class, json_t *root,
                        bool converted, Error *error) {
    const TokenRole sides[2] = {class->frames ? ROLE_CLS : ROLE_BOS,
                                class->frames ? ROLE_SEP : ROLE_EOS};
    bool wanted[2] = {class->frames, class->frames};
    if (converted && !class->frames &&
        !(json_read_boolean(s->config, "add_bos_token", false, &wanted[0], error) &&
          json_read_boolean(s->config, "add_eos_token", false, &wanted[1], error)))
        return false;
    const char *tokens[2];
    for (int i = 0; i < 2; i++)
        tokens[i] = wanted[i] && s->ids[sides[i]] >= 0 ? role_token(s->config, sides[i]) : NULL;
    return !(tokens[0] || tokens[1]) ||
           json_object_set_new(root, "post_processor",
                               post_processor_json(tokens[0], s->ids[sides[0]], tokens[1],
                                                   s->ids[sides[1]])) == 0 ||
           FAIL_MEMORY(error);
}

static bool apply_tokens(TokenizerSettings *s, const TokenizerClass *class, json_t *root,
                         Error *error) {
    SCOPED(added_list_free) AddedList list = {0};
    if (!added_list_read(&list, root, json_object_get(s->config, ADDED_KEY), s->added, error) ||
        !add_all_named(&list, s->config, error))
        return false;
    assume_roles(&list, s->config, class);
    if (!added_list_finish(&list, root, error)) return false;
    for (TokenRole role = 0; role < TOKEN_ROLES; role++)
        s->ids[role] = added_list_id(&list, role_token(s->config, role));
    return json_given(s->config, ADDED_KEY) || !is_set(root, "added_tokens") ||
           json_object_set_new(s->config, ADDED_KEY, added_list_by_id(root)) == 0 ||
           FAIL_MEMORY(error);
}

bool settings_apply(TokenizerSettings *s, json_t *root, bool converted, Error *error) {
    const bool inferred = !is_set(s->config, "tokenizer_class");
    const TokenizerClass *class =
        inferred ? tokenizer_class_of(root)
                 : tokenizer_class_named(json_get_text(s->config, "tokenizer_class"));
    if (inferred)
        json_object_set_new(s->config, "tokenizer_class",
                            json_stringn(class->names, strcspn(class->names, " ")));
    /* Older releases of transformers would take the space before punctuation out of decoded text.
     */
    if (!s->original) json_object_set_new(s->config, "clean_up_tokenization_spaces", json_false());
    const bool ok =
        (!class->apply || class->apply(root, s->config, inferred, error)) &&
        json_read_boolean(s->config, "split_special_tokens", false, &s->splits_specials, error);
    if (!ok) return FAIL_WITHIN(error, "%s", tokenizer_file_names[TOKENIZER_CONFIG]);
    return apply_tokens(s, class, root, error) && add_framing(s, class, root, converted, error);
}

bool settings_limit_length(Bytes text, int64_t context, Buffer *out, Error *error) {
    json_auto_t *config = settings_parse(text, tokenizer_file_names[TOKENIZER_CONFIG], error);
    if (!config) return false;
    if (context == 0 || json_get_real(config, "model_max_length") <= (double)context)
        buffer_append(out, text.data, text.size);
    else if (json_object_set_new(config, "model_max_length", json_integer(context)) == 0)
        json_append(out, config, JSON_INDENT(2));
    else
        out->failed = true;
    return buffer_check(out, error);
}
