#include "common/tokenizer/steps/pre_tokenizer.h"

#include "common/tokenizer/steps/byte_level.h"
#include "common/tokenizer/steps/unicode.h"

/* GPT-2's pattern, which ByteLevel has built in. Possessive, since it need never backtrack. */
#define BYTE_LEVEL_WORDS                                                                           \
    "'(?:[stmd]|re|ve|ll)| ?\\p{L}++| ?\\p{N}++| ?[^\\s\\p{L}\\p{N}]++|\\s+(?!\\S)|\\s++"
#define PUNCTUATION "!-/:-@\\[-`{-~\\p{P}"

static bool run_from(const PreTokenizers *all, int index, Encoding *e, Bytes text, Place place);

/* A text that is being split. The piece from `start` to `end` may yet grow. */
typedef struct {
    const PreTokenizers *all;
    int index;
    Encoding *encoding;
    Bytes text;
    Place place;
    size_t start, end;
    bool matched; /* whether that piece ends in a match */
} Splitting;

static bool hand_on(const Splitting *s) {
    return (s->matched && s->all->steps[s->index].behavior == REMOVED) ||
           run_from(s->all, s->index + 1, s->encoding,
                    (Bytes){s->text.data + s->start, s->end - s->start},
                    s->start == 0 ? s->place : LATER);
}

/* Takes the text up to `end`, which is a match or lies between two. */
static inline bool take(Splitting *s, size_t end, bool matched) {
    if (end == s->end) return true;
    const Behavior behavior = s->all->steps[s->index].behavior;
    const bool joins = behavior == CONTIGUOUS             ? matched == s->matched
                       : behavior == MERGED_WITH_PREVIOUS ? matched && !s->matched
                       : behavior == MERGED_WITH_NEXT     ? !matched && s->matched
                                                          : false;
    if (!joins && !hand_on(s)) return false;
    if (!joins) s->start = s->end;
    s->end = end;
    s->matched = matched;
    return true;
}

typedef enum { ASCII_LETTER, ASCII_DIGIT, ASCII_SPACE, ASCII_OTHER, NOT_ASCII } AsciiClass;

static inline AsciiClass ascii_class(char c) {
    if ((unsigned)(c | ' ') - 'a' < 26) return ASCII_LETTER;
    if ((unsigned char)c >= 0x80) return NOT_ASCII;
    return is_white_space(c) ? ASCII_SPACE : c >= '0' && c <= '9' ? ASCII_DIGIT : ASCII_OTHER;
}

/* Where BYTE_LEVEL_WORDS' match from `at` ends, if ASCII alone decides that; or else 0. A call to
 * PCRE2 takes longer than all else that is done for a word. */
static size_t ascii_word_end(Bytes text, size_t at) {
    const size_t start = at + (text.data[at] == ' ' && at + 1 < text.size);
    const AsciiClass class = ascii_class(text.data[start]);
    if (class == NOT_ASCII || text.data[at] == '\'') return 0;
    size_t end = start + 1;
    while (end < text.size && ascii_class(text.data[end]) == class) end++;
    if (end < text.size && ascii_class(text.data[end]) == NOT_ASCII) return 0;
    return class != ASCII_SPACE || end == at + 1 ? end : 0;
}

static bool split(const PreTokenizers *all, int index, Encoding *e, Bytes text, Place place) {
    const PreTokenizer *step = &all->steps[index];
    Splitting s = {.all = all, .index = index, .encoding = e, .text = text, .place = place};
    while (s.end < text.size) {
        size_t span[2] = {s.end, step->of_byte_level ? ascii_word_end(text, s.end) : 0};
        if ((span[1] == 0 && !regex_find(&step->pattern, e->match, text, s.end, span, e->error)) ||
            !take(&s, span[0], step->invert) || !take(&s, span[1], !step->invert))
            return false;
    }
    return hand_on(&s);
}

static void mark_spaces(const PreTokenizer *step, Bytes text, Place place, Buffer *out) {
    const bool wanted = step->prepend == PREPEND_ALWAYS
                            ? place != AFTER_CUT
                            : step->prepend == PREPEND_FIRST && place == AT_START;
    if (wanted && *text.data != ' ' && !bytes_start_with(text, step->mark.text))
        buffer_append(out, step->mark.text, step->mark.size);
    append_replaced(out, text, bytes_of(" "), step_bytes(&step->mark));
}

static bool run_from(const PreTokenizers *all, int index, Encoding *e, Bytes text, Place place) {
    if (text.size == 0) return true;
    if (index == all->count) return e->visit(e->context, e, text);
    const PreTokenizer *step = &all->steps[index];
    if (step->kind == SPLIT) return split(all, index, e, text, place);
    Buffer *out = &e->pieces[index];
    buffer_clear(out);
    if (step->kind == MARK_SPACES)
        mark_spaces(step, text, place, out);
    else
        byte_level_spell(out, text);
    return buffer_check(out, e->error) && run_from(all, index + 1, e, buffer_bytes(out), place);
}

bool pre_tokenizers_apply(const PreTokenizers *all, Encoding *e, Bytes text, Place place) {
    return run_from(all, 0, e, text, place);
}

static PreTokenizer *add(PreTokenizers *all, PreTokenizer step, Error *error) {
    if (!steps_check_count(all->count, error)) return NULL;
    all->steps[all->count] = step;
    return &all->steps[all->count++];
}

static bool add_split(PreTokenizers *all, const char *pattern, Behavior behavior, bool invert,
                      Error *error) {
    PreTokenizer *step = add(all, (PreTokenizer){.behavior = behavior, .invert = invert}, error);
    if (step) step->of_byte_level = strcmp(pattern, BYTE_LEVEL_WORDS) == 0;
    return step && regex_compile(&step->pattern, bytes_of(pattern), error);
}

static bool read_behavior(const json_t *json, Behavior *behavior, Error *error) {
    static const char *const names[] = {[REMOVED] = "Removed",
                                        [ISOLATED] = "Isolated",
                                        [MERGED_WITH_PREVIOUS] = "MergedWithPrevious",
                                        [MERGED_WITH_NEXT] = "MergedWithNext",
                                        [CONTIGUOUS] = "Contiguous"};
    const char *name = json_given(json, "behavior") ? json_get_text(json, "behavior") : "Isolated";
    for (*behavior = 0; *behavior < LENGTH(names); ++*behavior)
        if (strcmp(name, names[*behavior]) == 0) return true;
    return FAIL_UNSUPPORTED(error, "the behavior '%s' is not supported", name);
}

static bool read_split(void *all, const json_t *json, Error *error) {
    PreTokenizer *step = add(all, (PreTokenizer){.invert = is_set(json, "invert")}, error);
    return step && read_behavior(json, &step->behavior, error) &&
           step_read_pattern(json, &step->pattern, error);
}

static bool read_byte_level(void *steps, const json_t *json, Error *error) {
    PreTokenizers *all = steps;
    const PreTokenizer prefix = {
        .kind = MARK_SPACES, .mark = {.text = " ", .size = 1}, .prepend = PREPEND_ALWAYS};
    /* Each spelling doubles the text. */
    for (int i = 0; i < all->count; i++)
        if (all->steps[i].kind == SPELL_BYTES)
            return FAIL(error, BAD_INPUT, "it may come only once");
    return (!is_set(json, "add_prefix_space") || add(all, prefix, error)) &&
           (!is_not_false(json, "use_regex") ||
            add_split(all, BYTE_LEVEL_WORDS, ISOLATED, false, error)) &&
           add(all, (PreTokenizer){.kind = SPELL_BYTES}, error);
}

const char *metaspace_scheme(const json_t *step) {
    return !is_not_false(step, "add_prefix_space") ? "never"
           : is_set(step, "prepend_scheme")        ? json_get_text(step, "prepend_scheme")
                                                   : "always";
}

static bool read_metaspace(void *all, const json_t *json, Error *error) {
    const char *scheme = metaspace_scheme(json);
    PreTokenizer marking = {.kind = MARK_SPACES,
                            .prepend = strcmp(scheme, "always") == 0  ? PREPEND_ALWAYS
                                       : strcmp(scheme, "first") == 0 ? PREPEND_FIRST
                                                                      : PREPEND_NEVER};
    if (marking.prepend == PREPEND_NEVER && strcmp(scheme, "never") != 0)
        return FAIL_UNSUPPORTED(error, "the prepend_scheme '%s' is not supported", scheme);
    if (!step_read_text(json, "replacement", &marking.mark, error)) return false;
    Bytes mark = step_bytes(&marking.mark);
    if (mark.size == 0 || text_next(&mark) <= 0 || mark.size > 0)
        return FAIL(error, BAD_INPUT, "its replacement must be one character");
    if (!add(all, marking, error)) return false;
    if (!is_not_false(json, "split")) return true;
    PreTokenizer *step = add(all, (PreTokenizer){.behavior = MERGED_WITH_NEXT}, error);
    return step && regex_compile_literal(&step->pattern, step_bytes(&marking.mark), error);
}

static bool read_digits(void *all, const json_t *json, Error *error) {
    return add_split(all, is_set(json, "individual_digits") ? "\\p{N}" : "\\p{N}++", ISOLATED,
                     false, error);
}

static bool read_punctuation(void *all, const json_t *json, Error *error) {
    Behavior behavior;
    return read_behavior(json, &behavior, error) &&
           add_split(all, "[" PUNCTUATION "]", behavior, false, error);
}

/* The next three keep what their pattern matches, and drop the white space between. */
static bool read_whitespace_split(void *all, const json_t *json, Error *error) {
    (void)json;
    return add_split(all, "\\S++", REMOVED, true, error);
}

static bool read_whitespace(void *all, const json_t *json, Error *error) {
    (void)json;
    return add_split(all, "[" WORD_CHARACTERS "]++|[^\\s" WORD_CHARACTERS "]++", REMOVED, true,
                     error);
}

static bool read_bert(void *all, const json_t *json, Error *error) {
    (void)json;
    return add_split(all, "[^\\s" PUNCTUATION "]++|[" PUNCTUATION "]", REMOVED, true, error);
}

static const StepType types[] = {
    {"Split", read_split},
    {"ByteLevel", read_byte_level},
    {"Metaspace", read_metaspace},
    {"Digits", read_digits},
    {"Punctuation", read_punctuation},
    {"WhitespaceSplit", read_whitespace_split},
    {"Whitespace", read_whitespace},
    {"BertPreTokenizer", read_bert},
    {0},
};

bool pre_tokenizers_read(PreTokenizers *all, const json_t *root, Error *error) {
    return steps_read(all, root, "pre_tokenizer", "pretokenizers", types, error);
}

bool pre_tokenizers_drop_spelling(PreTokenizers *all) {
    const bool spells = all->count > 0 && all->steps[all->count - 1].kind == SPELL_BYTES;
    all->count -= spells;
    return spells;
}

void pre_tokenizers_free(PreTokenizers *all) {
    for (int i = 0; i < all->count; i++) regex_free(&all->steps[i].pattern);
}
