#include "common/data/stores/pair_summary.h"

#include "common/base/hash.h"
#include "common/base/number.h"
#include "common/base/random.h"
#include "common/data/stores/lmdb_records.h"

void pair_sequences(const PairSummary *s, Bytes record, Bytes sequences[MOST_SEQUENCES]) {
    const int count = stored_sequences(&s->columns);
    const char *next = record.data + (size_t)count * sizeof(int32_t);
    for (int i = 0; i < MOST_SEQUENCES; i++) {
        sequences[i] = (Bytes){next, i < count ? (size_t)ids_of(record)[i] * sizeof(int32_t) : 0};
        next += sequences[i].size;
    }
}

/* What a sample's third sequence may take. Any negative may give way to the target. */
static int64_t most_extra(const PairSummary *s, const Bytes sequences[MOST_SEQUENCES]) {
    const int64_t own = id_count(sequences[SIDES]), target = id_count(sequences[1]);
    return s->columns.extra == EXTRA_NEGATIVE && target > own ? target : own;
}

static bool has_lengths(const PairSummary *s, Bytes record) {
    const int count = stored_sequences(&s->columns);
    int64_t total = count;
    if (id_count(record) < count) return false;
    for (int i = 0; i < count; i++) {
        const int32_t length = ids_of(record)[i];
        const Framing f = i < SIDES ? s->specials.framing : s->columns.teacher.framing;
        const bool optional = i == SIDES && s->columns.extra == EXTRA_NEGATIVE;
        if (length < !optional || (!optional && length < f.before + f.after)) return false;
        total += length;
    }
    return total == id_count(record);
}

bool pair_is_valid(const PairSummary *s, Bytes record) {
    Bytes sequences[MOST_SEQUENCES];
    if (!has_lengths(s, record)) return false;
    pair_sequences(s, record, sequences);
    for (int k = 0; k < MOST_SEQUENCES; k++) {
        const bool of_teacher = k == SIDES && s->columns.extra == EXTRA_TEACHER;
        const int64_t vocabulary = of_teacher ? s->columns.teacher.vocabulary : s->vocabulary;
        const int32_t *ids = ids_of(sequences[k]);
        for (int64_t i = 0; i < id_count(sequences[k]); i++)
            if (ids[i] < 0 || ids[i] >= vocabulary) return false;
    }
    const int64_t sides = id_count(sequences[0]) + id_count(sequences[1]);
    return sides <= s->sides.longest && sides + most_extra(s, sequences) <= s->all.longest;
}

static void join_lengths(PairLengths *total, PairLengths more) {
    total->tokens += more.tokens;
    total->squares += more.squares;
    if (more.longest > total->longest) total->longest = more.longest;
}

static PairLengths one_length(int64_t length) {
    return (PairLengths){.tokens = length, .longest = length, .squares = (double)(length * length)};
}

/* With no third sequence stored, a side stands in, which is shorter than both. */
static void bound_all(PairSummary *s) {
    if (s->columns.extra != EXTRA_NONE) return;
    s->all = (PairLengths){.tokens = 2 * s->sides.tokens,
                           .longest = 2 * s->sides.longest,
                           .squares = 4 * s->sides.squares};
}

void pair_summary_add(PairSummary *s, Bytes record) {
    Bytes sequences[MOST_SEQUENCES];
    pair_sequences(s, record, sequences);
    const int64_t sides = id_count(sequences[0]) + id_count(sequences[1]);
    s->count++;
    join_lengths(&s->sides, one_length(sides));
    join_lengths(&s->all, one_length(sides + most_extra(s, sequences)));
    bound_all(s);
    s->content = hash_bytes(record, s->content);
}

void pair_summary_join(PairSummary *s, const PairSummary *next) {
    if (s->count == 0) {
        *s = *next;
        return;
    }
    s->count += next->count;
    join_lengths(&s->sides, next->sides);
    join_lengths(&s->all, next->all);
    s->content = random_at(s->content, next->content);
    if (s->columns.extra == EXTRA_NONE) s->columns = next->columns;
}

/* In the first version, every sentence lies between the start and the end. */
static Framing first_framing(const Specials *ids) {
    return framing_of((Bytes){(const char *)&ids->start, sizeof ids->start},
                      (Bytes){(const char *)&ids->end, sizeof ids->end});
}

static json_t *lengths_json(const PairLengths *l) {
    return json_pack("{sI sI sf}", "tokens", (json_int_t)l->tokens, "longest",
                     (json_int_t)l->longest, "squares", l->squares);
}

static bool describe_second_version(const PairSummary *s, json_t *d) {
    return json_object_update_new(d, json_pack("{si so}", "version", STORE_VERSION, "framing",
                                               framing_json(s->specials.framing))) == 0 &&
           pair_columns_describe(&s->columns, d) &&
           (s->columns.extra == EXTRA_NONE ||
            json_object_set_new(d, "all", lengths_json(&s->all)) == 0);
}

json_t *pair_summary_json(const PairSummary *s) {
    const Specials *ids = &s->specials;
    const bool of_first_version = ids->mask >= 0 && ids->framing.hash == first_framing(ids).hash &&
                                  s->columns.extra == EXTRA_NONE && !has_prompts(&s->columns);
    json_auto_t *d = json_pack("{sI}", "count", (json_int_t)s->count);
    const bool ok = json_object_update_new(d, lengths_json(&s->sides)) == 0 &&
                    json_object_update_new(
                        d, json_pack("{ss ss sI s[iiiii]}", "content", label_hash(s->content).text,
                                     "tokenizer", label_hash(s->tokenizer).text, "vocabulary",
                                     (json_int_t)s->vocabulary, "specials", ids->start, ids->end,
                                     ids->padding, ids->unknown, ids->mask)) == 0 &&
                    (of_first_version || describe_second_version(s, d));
    return ok ? json_incref(d) : NULL;
}

static bool read_lengths(PairLengths *l, const json_t *json, int64_t sequences, int64_t bytes) {
    *l = (PairLengths){.tokens = json_get_integer(json, "tokens"),
                       .longest = json_get_integer(json, "longest"),
                       .squares = json_get_real(json, "squares")};
    return l->longest > 0 && l->longest <= sequences * LONGEST_SENTENCE && l->tokens > 0 &&
           l->tokens < bytes && l->squares > 0;
}

static bool read_second_version(PairSummary *s, const json_t *d, int64_t bytes) {
    return framing_read(&s->specials.framing, json_object_get(d, "framing")) &&
           pair_columns_read(&s->columns, d) &&
           (s->columns.extra == EXTRA_NONE ||
            read_lengths(&s->all, json_object_get(d, "all"), MOST_SEQUENCES, bytes));
}

bool pair_summary_read(PairSummary *s, const json_t *d, int64_t bytes) {
    *s = (PairSummary){.count = json_get_integer(d, "count"),
                       .content = json_get_hash(d, "content"),
                       .tokenizer = json_get_hash(d, "tokenizer"),
                       .vocabulary = json_get_integer(d, "vocabulary")};
    Specials *ids = &s->specials;
    if (json_unpack(json_object_get(d, "specials"), "[iiiii]", &ids->start, &ids->end,
                    &ids->padding, &ids->unknown, &ids->mask) != 0 ||
        s->count <= 0 || s->count >= bytes || s->vocabulary <= 5 || ids->mask >= s->vocabulary ||
        !read_lengths(&s->sides, d, SIDES, bytes))
        return false;
    ids->framing = first_framing(ids);
    const bool ok = json_get_integer(d, "version") == FIRST_STORE_VERSION
                        ? ids->mask >= 0
                        : read_second_version(s, d, bytes);
    bound_all(s);
    return ok;
}
