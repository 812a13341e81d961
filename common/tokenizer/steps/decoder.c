#include "common/tokenizer/steps/decoder.h"

#include "common/tokenizer/steps/byte_level.h"
#include "common/tokenizer/steps/pre_tokenizer.h"

#include <ctype.h>
#include <stdlib.h>

int fallback_byte(Bytes token) {
    if (token.size != strlen("<0x0A>") || !bytes_start_with(token, "<0x") || token.data[5] != '>' ||
        !isxdigit((unsigned char)token.data[3]) || !isxdigit((unsigned char)token.data[4]))
        return -1;
    return (int)strtol(token.data + 3, NULL, 16);
}

static void apply_byte_level(const Decoder *step, Bytes token, bool first, Buffer *out) {
    (void)step, (void)first;
    const size_t before = out->size;
    if (byte_level_read(out, token)) return;
    out->size = before;
    buffer_append(out, token.data, token.size);
}

static void apply_byte_fallback(const Decoder *step, Bytes token, bool first, Buffer *out) {
    (void)step, (void)first;
    const int byte = fallback_byte(token);
    if (byte >= 0)
        buffer_append(out, &(unsigned char){(unsigned char)byte}, 1);
    else
        buffer_append(out, token.data, token.size);
}

static void apply_replace(const Decoder *step, Bytes token, bool first, Buffer *out) {
    if (first || !step->first_only)
        append_replaced(out, token, step_bytes(&step->from), step_bytes(&step->to));
    else
        buffer_append(out, token.data, token.size);
}

static void apply_strip(const Decoder *step, Bytes token, bool first, Buffer *out) {
    for (int64_t i = 0; (first || !step->first_only) && i < step->count && token.size > 0 &&
                        bytes_start_with(token, step->from.text);
         i++)
        token = bytes_after(token, strlen(step->from.text));
    buffer_append(out, token.data, token.size);
}

/* A space goes before each token, unless it has the prefix or is one that clings to a word. */
static void apply_word_piece(const Decoder *step, Bytes token, bool first, Buffer *out) {
    static const char *const clinging[] = {".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"};
    bool spaced = !first;
    if (spaced && step->from.size > 0 && bytes_start_with(token, step->from.text)) {
        token = bytes_after(token, strlen(step->from.text));
        spaced = false;
    }
    for (size_t i = 0; step->cleans && i < LENGTH(clinging); i++)
        spaced &= !bytes_start_with(token, clinging[i]);
    if (spaced) buffer_append(out, " ", 1);
    buffer_append(out, token.data, token.size);
}

static bool add(Decoders *all, Decoder step, Error *error) {
    if (!steps_check_count(all->count, error)) return false;
    all->steps[all->count++] = step;
    return true;
}

static bool read_byte_level(void *steps, const json_t *json, Error *error) {
    (void)json;
    Decoders *all = steps;
    all->fused = true;
    return all->of_bytes || add(all, (Decoder){.apply = apply_byte_level}, error);
}

static bool read_byte_fallback(void *all, const json_t *json, Error *error) {
    (void)json;
    return add(all, (Decoder){.apply = apply_byte_fallback}, error);
}

static bool read_fuse(void *all, const json_t *json, Error *error) {
    (void)json, (void)error;
    ((Decoders *)all)->fused = true;
    return true;
}

static bool read_replace(void *all, const json_t *json, Error *error) {
    Decoder step = {.apply = apply_replace};
    return step_read_text(json_object_get(json, "pattern"), "String", &step.from, error) &&
           step_read_text(json, "content", &step.to, error) &&
           (step.to.size <= 2 * step.from.size ||
            FAIL(error, BAD_INPUT, "its content may be at most twice as long as its pattern")) &&
           add(all, step, error);
}

static bool read_metaspace(void *all, const json_t *json, Error *error) {
    Decoder spaces = {.apply = apply_replace, .to = {.text = " ", .size = 1}};
    if (!step_read_text(json, "replacement", &spaces.from, error)) return false;
    const Decoder prefix = {.apply = apply_replace, .from = spaces.from, .first_only = true};
    return (strcmp(metaspace_scheme(json), "never") == 0 || add(all, prefix, error)) &&
           add(all, spaces, error);
}

static bool read_strip(void *steps, const json_t *json, Error *error) {
    Decoders *all = steps;
    Decoder step = {
        .apply = apply_strip, .count = json_get_integer(json, "start"), .first_only = all->fused};
    return step_read_text(json, "content", &step.from, error) &&
           (*step.from.text || FAIL(error, BAD_INPUT, "its content is empty")) &&
           (!is_set(json, "stop") ||
            FAIL_UNSUPPORTED(error, "a 'stop' above 0 is not supported")) &&
           add(all, step, error);
}

static bool read_word_piece(void *all, const json_t *json, Error *error) {
    Decoder step = {.apply = apply_word_piece, .cleans = is_set(json, "cleanup")};
    return step_read_text(json, "prefix", &step.from, error) && add(all, step, error);
}

static const StepType types[] = {
    {"ByteLevel", read_byte_level},
    {"ByteFallback", read_byte_fallback},
    {"Fuse", read_fuse},
    {"Replace", read_replace},
    {"Metaspace", read_metaspace},
    {"Strip", read_strip},
    {"WordPiece", read_word_piece},
    {0},
};

bool decoders_read(Decoders *all, const json_t *root, Error *error) {
    /* With no decoder, words are joined by spaces. Bytes and single characters are not. */
    if (!json_given(root, "decoder") && json_given(root, "pre_tokenizer") && !all->of_bytes)
        return add(all, (Decoder){.apply = apply_word_piece}, error);
    return steps_read(all, root, "decoder", "decoders", types, error);
}

void decoders_apply(const Decoders *all, Bytes token, bool first, Buffer *out) {
    Buffer stages[2] = {0};
    for (int i = 0; i < all->count; i++) {
        Buffer *stage = &stages[i % 2];
        buffer_clear(stage);
        all->steps[i].apply(&all->steps[i], token, first, stage);
        out->failed |= stage->failed;
        token = buffer_bytes(stage);
    }
    buffer_append(out, token.data, token.size);
    buffer_free(&stages[0]);
    buffer_free(&stages[1]);
}
