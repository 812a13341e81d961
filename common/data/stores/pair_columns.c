#include "common/data/stores/pair_columns.h"

#include "common/base/hash.h"
#include "common/base/number.h"
#include "common/base/random.h"

bool short_text_set(ShortText *text, const char *value, const char *what, Error *error) {
    const size_t size = strlen(value);
    if (size > LONGEST_SHORT_TEXT)
        return FAIL(error, BAD_INPUT, "%s has %zu bytes, and the limit is %d; shorten it", what,
                    size, LONGEST_SHORT_TEXT);
    memcpy(text->text, value, size + 1);
    return true;
}

bool same_prompts(const PairColumns *a, const PairColumns *b) {
    return strcmp(a->prompts[0].text, b->prompts[0].text) == 0 &&
           strcmp(a->prompts[1].text, b->prompts[1].text) == 0;
}

uint64_t pair_columns_hash(const PairColumns *c, uint64_t seed) {
    const TeacherColumn *t = &c->teacher;
    for (int side = 0; has_prompts(c) && side < SIDES; side++)
        seed = hash_bytes(bytes_of(c->prompts[side].text), seed);
    if (c->extra == EXTRA_NONE) return seed;
    seed = random_at(seed, c->extra);
    if (c->extra == EXTRA_NEGATIVE) return hash_bytes(bytes_of(c->negative_column.text), seed);
    const uint64_t numbers[] = {(uint64_t)t->side, t->tokenizer, t->framing.hash,
                                (uint64_t)t->vocabulary, (uint64_t)t->longest};
    return hash_bytes(bytes_of(t->prompt.text),
                      hash_bytes((Bytes){(const char *)numbers, sizeof numbers}, seed));
}

json_t *framing_json(Framing f) {
    return json_pack("{si si ss}", "before", f.before, "after", f.after, "hash",
                     label_hash(f.hash).text);
}

bool framing_read(Framing *f, const json_t *json) {
    const int64_t before = json_get_integer(json, "before"),
                  after = json_get_integer(json, "after");
    *f = (Framing){
        .before = (int32_t)before, .after = (int32_t)after, .hash = json_get_hash(json, "hash")};
    return json_is_object(json) && before >= 0 && before < LONGEST_SENTENCE && after >= 0 &&
           after < LONGEST_SENTENCE;
}

static json_t *teacher_json(const TeacherColumn *t) {
    return json_pack("{si ss so sI sI ss}", "side", t->side, "tokenizer",
                     label_hash(t->tokenizer).text, "framing", framing_json(t->framing),
                     "vocabulary", (json_int_t)t->vocabulary, "longest", (json_int_t)t->longest,
                     "prompt", t->prompt.text);
}

bool pair_columns_describe(const PairColumns *c, json_t *d) {
    return json_object_set_new(d, "prompts",
                               json_pack("[ss]", c->prompts[0].text, c->prompts[1].text)) == 0 &&
           (c->extra != EXTRA_NEGATIVE ||
            json_object_set_new(d, "negative_column", json_string(c->negative_column.text)) == 0) &&
           (c->extra != EXTRA_TEACHER ||
            json_object_set_new(d, "teacher", teacher_json(&c->teacher)) == 0);
}

static bool read_text(ShortText *text, const json_t *json) {
    Error too_long;
    return json_is_string(json) && short_text_set(text, json_string_value(json), "", &too_long);
}

static bool read_teacher(TeacherColumn *t, const json_t *json) {
    const int64_t side = json_get_integer(json, "side");
    *t = (TeacherColumn){.side = (int)side,
                         .tokenizer = json_get_hash(json, "tokenizer"),
                         .vocabulary = json_get_integer(json, "vocabulary"),
                         .longest = json_get_integer(json, "longest")};
    return side >= 0 && side < SIDES && t->vocabulary > 0 && t->longest > 0 &&
           framing_read(&t->framing, json_object_get(json, "framing")) &&
           read_text(&t->prompt, json_object_get(json, "prompt"));
}

bool pair_columns_read(PairColumns *c, const json_t *d) {
    const json_t *prompts = json_object_get(d, "prompts"), *teacher = json_given(d, "teacher"),
                 *negatives = json_given(d, "negative_column");
    *c = (PairColumns){.extra = teacher ? EXTRA_TEACHER : negatives ? EXTRA_NEGATIVE : EXTRA_NONE};
    return read_text(&c->prompts[0], json_array_get(prompts, 0)) &&
           read_text(&c->prompts[1], json_array_get(prompts, 1)) &&
           (teacher ? !negatives && read_teacher(&c->teacher, teacher)
                    : !negatives || read_text(&c->negative_column, negatives));
}
