#include "common/tokenizer/unigram_convert.h"

#include "common/base/text.h"
#include "common/tokenizer/kind.h"
#include "common/tokenizer/sentencepiece_model.pb-c.h"

#include <openssl/evp.h>

enum { TYPE_NORMAL = 1, TYPE_UNKNOWN = 2, TYPE_CONTROL = 3, ALGORITHM_UNIGRAM = 1 };

static const char *const first_ids[] = {"<s>", "<pad>", "</s>", "<unk>"};

bool is_unigram_model(Bytes file) {
    Spm__Model *model = spm__model__unpack(NULL, file.size, (const uint8_t *)file.data);
    const bool unigram =
        !model || !model->trainer || model->trainer->algorithm == ALGORITHM_UNIGRAM;
    spm__model__free_unpacked(model, NULL);
    return unigram;
}

static const char *piece_at(const json_t *vocabulary, size_t id) {
    const char *text = json_string_value(json_array_get(json_array_get(vocabulary, id), 0));
    return text ? text : "";
}

static const json_t *score_at(const json_t *vocabulary, size_t id) {
    return json_array_get(json_array_get(vocabulary, id), 1);
}

/* SentencePiece's compiled rules, in base 64. NULL if the text is changed in other ways than by
 * those and the tidying of spaces, which it does anyway. */
static const char *rules_of(const json_t *normalizer) {
    const char *type = json_get_text(normalizer, "type"), *rules = "";
    if (strcmp(type, "Precompiled") == 0) return json_get_text(normalizer, "precompiled_charsmap");
    if (strcmp(type, "Sequence") != 0)
        return !*type || strcmp(type, "Strip") == 0 || strcmp(type, "Replace") == 0 ? "" : NULL;
    const json_t *steps = json_object_get(normalizer, "normalizers");
    for (size_t i = 0; rules && i < json_array_size(steps); i++) {
        const char *step = rules_of(json_array_get(steps, i));
        if (!step || *step) rules = step;
    }
    return rules;
}

bool is_unigram_json(json_t *root) {
    const json_t *vocabulary = model_field(root, "vocab");
    for (size_t id = 0; id < LENGTH(first_ids); id++)
        if (strcmp(piece_at(vocabulary, id), first_ids[id]) != 0) return false;
    return rules_of(json_object_get(root, "normalizer")) != NULL;
}

static void append_model(Buffer *file, const Spm__Model *model) {
    uint8_t *end = buffer_extend(file, spm__model__get_packed_size(model));
    if (end) spm__model__pack(model, end);
}

static void append_piece(Buffer *file, const char *text, float score, int32_t type) {
    Spm__Model model = SPM__MODEL__INIT;
    Spm__Piece piece = SPM__PIECE__INIT;
    piece.has_text = piece.has_score = piece.has_type = true;
    piece.text.len = strlen(text);
    memcpy(&piece.text.data, &text, sizeof text); /* protobuf-c has no const, and only reads it */
    piece.score = score;
    piece.type = type;
    model.piece = &piece;
    append_model(file, &model);
}

static bool append_rules(Buffer *file, Bytes base64, Error *error) {
    uint8_t *rules = malloc(base64.size + 1);
    if (!rules) return FAIL_MEMORY(error);
    /* OpenSSL counts the padding too. */
    const int size = EVP_DecodeBlock(rules, (const uint8_t *)base64.data, (int)base64.size) -
                     (int)text_count(base64, '=');
    Spm__Model model = SPM__MODEL__INIT;
    Spm__Normalizer normalizer = SPM__NORMALIZER__INIT;
    normalizer.has_rules = true;
    normalizer.rules = (ProtobufCBinaryData){.len = (size_t)size, .data = rules};
    model.normalizer = &normalizer;
    if (size >= 0) append_model(file, &model);
    free(rules);
    return size >= 0 ||
           FAIL(error, BAD_INPUT,
                "its precompiled_charsmap is not valid base64; fetch the tokenizer again");
}

bool unigram_model_from_json(json_t *root, Buffer *model, Error *error) {
    const json_t *vocabulary = model_field(root, "vocab");
    size_t end = json_array_size(vocabulary);
    end -= strcmp(piece_at(vocabulary, end - 1), "<mask>") == 0;
    for (size_t id = LENGTH(first_ids); id < end; id++)
        if (!json_is_number(score_at(vocabulary, id)))
            return json_refuse(score_at(vocabulary, id), "each piece's score", "a number", error);
    append_piece(model, "<unk>", 0, TYPE_UNKNOWN);
    append_piece(model, "<s>", 0, TYPE_CONTROL);
    append_piece(model, "</s>", 0, TYPE_CONTROL);
    for (size_t id = LENGTH(first_ids); id < end; id++)
        append_piece(model, piece_at(vocabulary, id),
                     (float)json_number_value(score_at(vocabulary, id)), TYPE_NORMAL);

    return append_rules(model, bytes_of(rules_of(json_object_get(root, "normalizer"))), error) &&
           buffer_check(model, error);
}

static json_t *normalizer_json(Bytes file) {
    Spm__Model *model = spm__model__unpack(NULL, file.size, (const uint8_t *)file.data);
    const ProtobufCBinaryData rules =
        model && model->normalizer ? model->normalizer->rules : (ProtobufCBinaryData){0};
    char *base64 = model ? malloc(rules.len / 3 * 4 + 5) : NULL;
    json_t *json =
        !base64 ? NULL
        : EVP_EncodeBlock((uint8_t *)base64, rules.data, (int)rules.len) == 0
            ? json_null()
            : json_pack("{ss ss}", "type", "Precompiled", "precompiled_charsmap", base64);
    free(base64);
    spm__model__free_unpacked(model, NULL);
    return json;
}

json_t *unigram_json_from_model(const SentencePieceModel *pieces, Bytes model) {
    json_t *vocabulary = json_array(), *added = json_array();
    for (size_t id = 0; id < LENGTH(first_ids); id++) {
        json_array_append_new(vocabulary, json_pack("[sf]", first_ids[id], 0.0));
        json_array_append_new(added, added_token_json(first_ids[id], (int64_t)id));
    }
    for (int32_t id = 3; id < sentencepiece_count(pieces); id++) {
        const Bytes text = sentencepiece_text(pieces, id);
        json_array_append_new(vocabulary, json_pack("[s%f]", text.data, text.size,
                                                    (double)sentencepiece_score(pieces, id)));
    }
    json_array_append_new(vocabulary, json_pack("[sf]", "<mask>", 0.0));
    json_array_append_new(added, added_token_json("<mask>", sentencepiece_count(pieces) + 1));

    json_t *spaces = json_pack("{ss ss ss sb}", "type", "Metaspace", "replacement", "\xe2\x96\x81",
                               "prepend_scheme", "always", "add_prefix_space", true);
    return json_pack("{ss so so s{ss s[{ss}O]} so so s{ss si so}}", "version", "1.0",
                     "added_tokens", added, "normalizer", normalizer_json(model), "pre_tokenizer",
                     "type", "Sequence", "pretokenizers", "type", "WhitespaceSplit", spaces,
                     "post_processor", framing_json("RobertaProcessing", "<s>", 0, "</s>", 2),
                     "decoder", spaces, "model", "type", "Unigram", "unk_id", 3, "vocab",
                     vocabulary);
}
