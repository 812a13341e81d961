#include "common/tokenizer/steps/normalizer.h"

#include "common/tokenizer/steps/charsmap.h"
#include "common/tokenizer/steps/unicode.h"

#include <stdlib.h>

enum { NFD = UTF8PROC_DECOMPOSE, NFC = UTF8PROC_COMPOSE, COMPATIBLE = UTF8PROC_COMPAT };

static bool is_ascii(char byte) {
    return (unsigned char)byte < 0x80;
}

/* ASCII is in every form, and nothing combines with what precedes it. So only the runs of other
 * characters are normalized, each with the character before it. */
static bool apply_form(const Normalizer *step, Encoding *e, Bytes text, Place place, Buffer *out) {
    (void)place;
    while (text.size > 0) {
        size_t start = 0;
        while (start < text.size && is_ascii(text.data[start])) start++;
        size_t end = start;
        while (end < text.size && !is_ascii(text.data[end])) end++;
        start -= start > 0 && end > start;
        buffer_append(out, text.data, start);
        uint8_t *normal = NULL;
        const utf8proc_ssize_t size =
            end > start
                ? utf8proc_map((const uint8_t *)text.data + start, (utf8proc_ssize_t)(end - start),
                               &normal, (utf8proc_option_t)(UTF8PROC_STABLE | step->form))
                : 0;
        if (size < 0) return FAIL(e->error, FAILURE, "cannot normalize: %s", utf8proc_errmsg(size));
        buffer_append(out, normal, (size_t)size);
        free(normal);
        text = bytes_after(text, end);
    }
    return true;
}

static bool apply_map(const Normalizer *step, Encoding *e, Bytes text, Place place, Buffer *out) {
    (void)e, (void)place;
    while (text.size > 0) step->map(text_next(&text), out);
    return true;
}

/* A character at a time, so a sigma is never the final one. */
static void lower(int32_t code, Buffer *out) {
    enum { DOTTED_I = 0x130, DOT_ABOVE = 0x307 };
    text_append_character(out, utf8proc_tolower(code));
    if (code == DOTTED_I) text_append_character(out, DOT_ABOVE);
}

static void drop_marks(int32_t code, Buffer *out) {
    const utf8proc_category_t category = utf8proc_category(code);
    if (category < UTF8PROC_CATEGORY_MN || category > UTF8PROC_CATEGORY_ME)
        text_append_character(out, code);
}

static void drop_nonspacing_marks(int32_t code, Buffer *out) {
    if (utf8proc_category(code) != UTF8PROC_CATEGORY_MN) text_append_character(out, code);
}

/* Drops control characters, and makes all white space a plain space. */
static void clean(int32_t code, Buffer *out) {
    const bool control = utf8proc_category(code) >= UTF8PROC_CATEGORY_CC || code == 0xfffd;
    if (!control || code == '\t' || code == '\n' || code == '\r')
        text_append_character(out, is_white_space(code) ? ' ' : code);
}

/* The blocks of CJK ideographs, as BERT lists them. */
static void space_ideographs(int32_t c, Buffer *out) {
    const bool ideograph = (c >= 0x4e00 && c <= 0x9fff) || (c >= 0x3400 && c <= 0x4dbf) ||
                           (c >= 0xf900 && c <= 0xfaff) || (c >= 0x20000 && c <= 0x2a6df) ||
                           (c >= 0x2a700 && c <= 0x2b81f) || (c >= 0x2b920 && c <= 0x2ceaf) ||
                           (c >= 0x2f800 && c <= 0x2fa1f);
    if (ideograph) buffer_append(out, " ", 1);
    text_append_character(out, c);
    if (ideograph) buffer_append(out, " ", 1);
}

static bool apply_strip(const Normalizer *step, Encoding *e, Bytes text, Place place, Buffer *out) {
    (void)e;
    if (step->left && place != AFTER_CUT) text = bytes_after(text, skip_white_space(text, 0));
    buffer_append(out, text.data, step->right ? skip_white_space_back(text, text.size) : text.size);
    return true;
}

static bool apply_prepend(const Normalizer *step, Encoding *e, Bytes text, Place place,
                          Buffer *out) {
    (void)e;
    if (place != AFTER_CUT) buffer_append(out, step->text.text, step->text.size);
    buffer_append(out, text.data, text.size);
    return true;
}

static bool apply_replace(const Normalizer *step, Encoding *e, Bytes text, Place place,
                          Buffer *out) {
    (void)place;
    for (size_t at = 0, span[2]; at < text.size; at = span[1]) {
        if (!regex_find(&step->pattern, e->match, text, at, span, e->error)) return false;
        buffer_append(out, text.data + at, span[0] - at);
        if (span[1] > span[0]) buffer_append(out, step->text.text, step->text.size);
    }
    return true;
}

static bool apply_charsmap(const Normalizer *step, Encoding *e, Bytes text, Place place,
                           Buffer *out) {
    (void)e, (void)place;
    charsmap_apply(&step->charsmap, text, out);
    return true;
}

static Normalizer *add(Normalizers *all, Normalizer step, Error *error) {
    if (!steps_check_count(all->count, error)) return NULL;
    all->steps[all->count] = step;
    return &all->steps[all->count++];
}

static bool add_map(Normalizers *all, void (*map)(int32_t, Buffer *), Error *error) {
    return add(all, (Normalizer){.apply = apply_map, .map = map}, error);
}

static bool read_form(void *all, const json_t *json, Error *error) {
    const char *type = json_get_text(json, "type");
    const int form = (strchr(type, 'C') ? NFC : NFD) | (strchr(type, 'K') ? COMPATIBLE : 0);
    return add(all, (Normalizer){.apply = apply_form, .form = form}, error);
}

static bool read_lowercase(void *all, const json_t *json, Error *error) {
    (void)json;
    return add_map(all, lower, error);
}

static bool read_strip_accents(void *all, const json_t *json, Error *error) {
    (void)json;
    return add_map(all, drop_marks, error);
}

static bool read_bert(void *all, const json_t *json, Error *error) {
    const bool lowers = is_set(json, "lowercase");
    const bool strips = json_given(json, "strip_accents") ? is_set(json, "strip_accents") : lowers;
    return (!is_set(json, "clean_text") || add_map(all, clean, error)) &&
           (!is_set(json, "handle_chinese_chars") || add_map(all, space_ideographs, error)) &&
           (!strips || (add(all, (Normalizer){.apply = apply_form, .form = NFD}, error) &&
                        add_map(all, drop_nonspacing_marks, error))) &&
           (!lowers || add_map(all, lower, error));
}

static bool read_strip(void *all, const json_t *json, Error *error) {
    return add(all,
               (Normalizer){.apply = apply_strip,
                            .left = is_set(json, "strip_left"),
                            .right = is_set(json, "strip_right")},
               error);
}

static bool read_prepend(void *all, const json_t *json, Error *error) {
    Normalizer *step = add(all, (Normalizer){.apply = apply_prepend}, error);
    return step && step_read_text(json, "prepend", &step->text, error);
}

static bool read_replace(void *all, const json_t *json, Error *error) {
    Normalizer *step = add(all, (Normalizer){.apply = apply_replace}, error);
    return step && step_read_pattern(json, &step->pattern, error) &&
           step_read_text(json, "content", &step->text, error);
}

static bool read_precompiled(void *all, const json_t *json, Error *error) {
    Normalizer *step = add(all, (Normalizer){.apply = apply_charsmap}, error);
    return step &&
           charsmap_read(&step->charsmap,
                         string_bytes(json_object_get(json, "precompiled_charsmap")), error);
}

static const StepType types[] = {
    {"NFC", read_form},
    {"NFD", read_form},
    {"NFKC", read_form},
    {"NFKD", read_form},
    {"Lowercase", read_lowercase},
    {"StripAccents", read_strip_accents},
    {"BertNormalizer", read_bert},
    {"Strip", read_strip},
    {"Prepend", read_prepend},
    {"Replace", read_replace},
    {"Precompiled", read_precompiled},
    {0},
};

bool normalizers_read(Normalizers *all, const json_t *root, Error *error) {
    return steps_read(all, root, "normalizer", "normalizers", types, error);
}

void normalizers_free(Normalizers *all) {
    for (int i = 0; i < all->count; i++) {
        regex_free(&all->steps[i].pattern);
        buffer_free(&all->steps[i].charsmap);
    }
}

bool normalizers_lower_case(const Normalizers *all) {
    for (int i = 0; i < all->count; i++)
        if (all->steps[i].map == lower) return true;
    return false;
}

bool normalizers_apply(const Normalizers *all, Encoding *e, Bytes *text, Place place) {
    /* NFKC makes one ligature eleven times as long. Steps that compound could fill the memory. */
    const size_t most = 32 * text->size + 1024;
    for (int i = 0; i < all->count && text->size > 0; i++) {
        const Normalizer *step = &all->steps[i];
        Buffer *out = &e->normalized[i % 2];
        buffer_clear(out);
        if (!step->apply(step, e, *text, place, out) || !buffer_check(out, e->error)) return false;
        *text = buffer_bytes(out);
        if (text->size > most)
            return FAIL(e->error, BAD_INPUT,
                        "the tokenizer's normalizers make the text over 32 times as long, which is "
                        "the limit");
    }
    return true;
}
