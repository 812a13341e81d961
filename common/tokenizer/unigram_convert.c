/* The library's headers leave out its protocol buffers, so the few fields that matter are read and
 * written here by their numbers in sentencepiece_model.proto. */
#include "common/tokenizer/unigram_convert.h"

#include "common/tokenizer/kind.h"

enum { MODEL_PIECE = 1, MODEL_TRAINER = 2, MODEL_NORMALIZER = 3 };
enum {
    PIECE_TEXT = 1,
    PIECE_SCORE = 2,
    PIECE_TYPE = 3,
    TRAINER_ALGORITHM = 3,
    NORMALIZER_RULES = 2
};
enum { TYPE_NORMAL = 1, TYPE_UNKNOWN = 2, TYPE_CONTROL = 3, ALGORITHM_UNIGRAM = 1 };
enum { WIRE_NUMBER = 0, WIRE_DOUBLE = 1, WIRE_BYTES = 2, WIRE_FLOAT = 5 };

static const char *const first_ids[] = {"<s>", "<pad>", "</s>", "<unk>"};

static const char base64[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

static void base64_encode(Bytes bytes, Buffer *out) {
    for (size_t at = 0; at < bytes.size; at += 3) {
        const size_t left = bytes.size - at;
        uint32_t bits = 0;
        for (size_t i = 0; i < 3; i++)
            bits = bits << 8 | (i < left ? (unsigned char)bytes.data[at + i] : 0);
        for (size_t i = 0; i < 4; i++)
            buffer_append(out, i <= left ? &base64[bits >> (18 - 6 * i) & 63] : "=", 1);
    }
}

static void base64_decode(const char *text, Buffer *out) {
    for (uint32_t bits = 0, held = 0; *text && strchr(base64, *text); text++) {
        bits = bits << 6 | (uint32_t)(strchr(base64, *text) - base64);
        if ((held += 6) >= 8) buffer_append(out, &(uint8_t){(uint8_t)(bits >> (held -= 8))}, 1);
    }
}

static void put_number(Buffer *out, uint64_t number) {
    do {
        buffer_append(out, &(uint8_t){(uint8_t)((number & 0x7f) | (number > 0x7f ? 0x80 : 0))}, 1);
    } while (number >>= 7);
}

static void put_bytes(Buffer *out, unsigned field, Bytes bytes) {
    put_number(out, field << 3 | WIRE_BYTES);
    put_number(out, bytes.size);
    buffer_append(out, bytes.data, bytes.size);
}

static uint64_t take_number(Bytes *message) {
    uint64_t number = 0;
    for (unsigned shift = 0, byte = 0x80; byte & 0x80 && message->size > 0 && shift < 64;
         shift += 7) {
        byte = (unsigned char)*message->data;
        number |= (uint64_t)(byte & 0x7f) << shift;
        *message = bytes_after(*message, 1);
    }
    return number;
}

/* The bytes of a field's value, or none. */
static Bytes find_field(Bytes message, unsigned field) {
    while (message.size > 0) {
        const uint64_t tag = take_number(&message), wire = tag & 7;
        Bytes after = message;
        uint64_t size = wire == WIRE_FLOAT ? 4 : wire == WIRE_DOUBLE ? 8 : take_number(&after);
        if (wire == WIRE_NUMBER) size = message.size - after.size;
        if (wire == WIRE_BYTES) message = after;
        if (size > message.size) break;
        if (tag >> 3 == field) return (Bytes){message.data, size};
        message = bytes_after(message, size);
    }
    return (Bytes){"", 0};
}

bool is_unigram_model(Bytes model) {
    Bytes algorithm = find_field(find_field(model, MODEL_TRAINER), TRAINER_ALGORITHM);
    return algorithm.size == 0 || take_number(&algorithm) == ALGORITHM_UNIGRAM;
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
    const json_t *vocabulary = json_object_get(json_object_get(root, "model"), "vocab");
    for (size_t id = 0; id < LENGTH(first_ids); id++)
        if (strcmp(piece_at(vocabulary, id), first_ids[id]) != 0) return false;
    return rules_of(json_object_get(root, "normalizer")) != NULL;
}

static void put_piece(Buffer *model, const char *text, float score, unsigned type) {
    Buffer piece = {0};
    put_bytes(&piece, PIECE_TEXT, bytes_of(text));
    put_number(&piece, PIECE_SCORE << 3 | WIRE_FLOAT);
    buffer_append(&piece, &score, sizeof score);
    put_number(&piece, PIECE_TYPE << 3 | WIRE_NUMBER);
    put_number(&piece, type);
    put_bytes(model, MODEL_PIECE, buffer_bytes(&piece));
    model->failed |= piece.failed;
    buffer_free(&piece);
}

bool unigram_model_from_json(json_t *root, Buffer *model, Error *error) {
    const json_t *vocabulary = json_object_get(json_object_get(root, "model"), "vocab");
    size_t end = json_array_size(vocabulary);
    end -= strcmp(piece_at(vocabulary, end - 1), "<mask>") == 0;
    for (size_t id = LENGTH(first_ids); id < end; id++)
        if (!json_is_number(score_at(vocabulary, id)))
            return json_refuse(score_at(vocabulary, id), "each piece's score", "a number", error);
    put_piece(model, "<unk>", 0, TYPE_UNKNOWN);
    put_piece(model, "<s>", 0, TYPE_CONTROL);
    put_piece(model, "</s>", 0, TYPE_CONTROL);
    for (size_t id = LENGTH(first_ids); id < end; id++)
        put_piece(model, piece_at(vocabulary, id),
                  (float)json_number_value(score_at(vocabulary, id)), TYPE_NORMAL);

    Buffer rules = {0}, normalizer = {0};
    base64_decode(rules_of(json_object_get(root, "normalizer")), &rules);
    put_bytes(&normalizer, NORMALIZER_RULES, buffer_bytes(&rules));
    put_bytes(model, MODEL_NORMALIZER, buffer_bytes(&normalizer));
    const bool ok = !(model->failed || rules.failed || normalizer.failed) || FAIL_MEMORY(error);
    buffer_free(&rules);
    buffer_free(&normalizer);
    return ok;
}

json_t *unigram_json_from_model(const Pieces *pieces, Bytes model) {
    json_t *vocabulary = json_array(), *added = json_array();
    for (size_t id = 0; id < LENGTH(first_ids); id++) {
        json_array_append_new(vocabulary, json_pack("[sf]", first_ids[id], 0.0));
        json_array_append_new(added, added_token_json(first_ids[id], (int64_t)id));
    }
    for (int32_t id = 3; id < pieces_count(pieces); id++) {
        const Bytes text = pieces_text(pieces, id);
        json_array_append_new(
            vocabulary, json_pack("[s%f]", text.data, text.size, (double)pieces_score(pieces, id)));
    }
    json_array_append_new(vocabulary, json_pack("[sf]", "<mask>", 0.0));
    json_array_append_new(added, added_token_json("<mask>", pieces_count(pieces) + 1));

    Buffer rules = {0};
    base64_encode(find_field(find_field(model, MODEL_NORMALIZER), NORMALIZER_RULES), &rules);
    json_t *normalizer = rules.size == 0 ? json_null()
                                         : json_pack("{ss ss}", "type", "Precompiled",
                                                     "precompiled_charsmap", rules.data);
    buffer_free(&rules);
    json_t *spaces = json_pack("{ss ss ss sb}", "type", "Metaspace", "replacement", "\xe2\x96\x81",
                               "prepend_scheme", "always", "add_prefix_space", true);
    return json_pack("{ss so so s{ss s[{ss}O]} so so s{ss si so}}", "version", "1.0",
                     "added_tokens", added, "normalizer", normalizer, "pre_tokenizer", "type",
                     "Sequence", "pretokenizers", "type", "WhitespaceSplit", spaces,
                     "post_processor", framing_json("RobertaProcessing", "<s>", 0, "</s>", 2),
                     "decoder", spaces, "model", "type", "Unigram", "unk_id", 3, "vocab",
                     vocabulary);
}
