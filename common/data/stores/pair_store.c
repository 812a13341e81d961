#include "common/data/stores/pair_store.h"

#include "common/base/hash.h"
#include "common/base/list.h"
#include "common/base/number.h"
#include "common/base/random.h"
#include "common/data/readers/input_files.h"
#include "common/tokenizer/version_1.h"

typedef struct {
    LmdbReader records;
    int64_t count;
} Part;

static Part *parts(const PairStore *store) {
    return (void *)store->parts.data;
}

void pair_summary_add(PairSummary *s, Bytes record) {
    const int64_t length = id_count(record) - SIDES;
    s->count++;
    s->tokens += length;
    s->squares += (double)(length * length);
    if (length > s->longest) s->longest = length;
    s->content = hash_bytes(record, s->content);
}

void pair_summary_join(PairSummary *s, const PairSummary *next) {
    if (s->count == 0) {
        *s = *next;
        return;
    }
    s->count += next->count;
    s->tokens += next->tokens;
    s->squares += next->squares;
    if (next->longest > s->longest) s->longest = next->longest;
    s->content = random_at(s->content, next->content);
}

json_t *pair_summary_json(const PairSummary *s) {
    const Specials *ids = &s->specials;
    return json_pack("{sI sI sI sf ss ss sI s[iiiii]}", "count", (json_int_t)s->count, "tokens",
                     (json_int_t)s->tokens, "longest", (json_int_t)s->longest, "squares",
                     s->squares, "content", label_hash(s->content).text, "tokenizer",
                     label_hash(s->tokenizer).text, "vocabulary", (json_int_t)s->vocabulary,
                     "specials", ids->start, ids->end, ids->padding, ids->unknown, ids->mask);
}

static bool read_summary(const LmdbReader *records, PairSummary *s, Error *error) {
    json_t *d = records->description;
    *s = (PairSummary){.count = json_get_integer(d, "count"),
                       .tokens = json_get_integer(d, "tokens"),
                       .longest = json_get_integer(d, "longest"),
                       .squares = json_get_real(d, "squares"),
                       .content = json_get_hash(d, "content"),
                       .tokenizer = json_get_hash(d, "tokenizer"),
                       .vocabulary = json_get_integer(d, "vocabulary")};
    Specials *ids = &s->specials;
    return (json_unpack(json_object_get(d, "specials"), "[iiiii]", &ids->start, &ids->end,
                        &ids->padding, &ids->unknown, &ids->mask) == 0 &&
            s->count > 0 && s->count < records->stamp.size && s->longest > 0 &&
            s->longest <= (int64_t)SIDES * LONGEST_SENTENCE && s->tokens > 0 &&
            s->tokens < records->stamp.size && s->squares > 0 && s->vocabulary > 5 &&
            ids->mask >= 0 && ids->mask < s->vocabulary) ||
           FAIL(error, BAD_INPUT, "%s: its description is damaged; prepare the store again",
                records->name.text);
}

static bool add_part(PairStore *store, const char *path, Error *error) {
    Part *part = buffer_extend(&store->parts, sizeof *part);
    PairSummary summary;
    if (!part) return FAIL_MEMORY(error);
    if (!lmdb_reader_open(&part->records, path, PAIRS_KIND, error) ||
        !read_summary(&part->records, &summary, error))
        return false;
    if (store->summary.count > 0 && summary.tokenizer != store->summary.tokenizer)
        return FAIL(error, BAD_INPUT, "the tokenizers of %s and %s differ; prepare both with one",
                    parts(store)->records.name.text, path_short(path));
    part->count = summary.count;
    pair_summary_join(&store->summary, &summary);
    return true;
}

bool pair_store_open(PairStore *store, const char *list, Error *error) {
    *store = (PairStore){0};
    SCOPED(buffer_free) Buffer paths = {0};
    bool ok = paths_expand(list, &paths, error);
    Path path;
    for (const char *rest = buffer_text(&paths); ok && list_next(&rest, &path);)
        ok = add_part(store, path.text, error);
    return ok;
}

void pair_store_close(PairStore *store) {
    for (size_t i = 0; i < store->parts.size / sizeof(Part); i++)
        lmdb_reader_close(&parts(store)[i].records);
    buffer_free(&store->parts);
    buffer_free(&store->record);
}

void pair_sides(Bytes record, Bytes sides[SIDES]) {
    sides[0] =
        (Bytes){record.data + SIDES * sizeof(int32_t), (size_t)ids_of(record)[0] * sizeof(int32_t)};
    sides[1] = (Bytes){sides[0].data + sides[0].size, (size_t)ids_of(record)[1] * sizeof(int32_t)};
}

static bool is_valid(const PairSummary *summary, Bytes record) {
    const int32_t *ids = ids_of(record);
    const int64_t count = id_count(record) - SIDES;
    if (count < 0 || count > summary->longest || ids[0] < 2 || ids[1] < 2 ||
        (int64_t)ids[0] + ids[1] != count)
        return false;
    for (int64_t i = SIDES; i < SIDES + count; i++)
        if (ids[i] < 0 || ids[i] >= summary->vocabulary) return false;
    return true;
}

bool pair_store_read(PairStore *store, int64_t index, Bytes sides[SIDES], Error *error) {
    Part *part = parts(store);
    for (; index >= part->count; part++) index -= part->count;
    Bytes value;
    if (!lmdb_reader_get(&part->records, index, &value, error)) return false;
    buffer_clear(&store->record);
    buffer_append(&store->record, value.data, value.size);
    if (store->record.failed) return FAIL_MEMORY(error);
    const Bytes record = buffer_bytes(&store->record);
    if (!is_valid(&store->summary, record)) return lmdb_reader_refuse(&part->records, index, error);
    pair_sides(record, sides);
    for (int64_t i = SIDES; store->model_vocab > 0 &&
                            store->model_vocab < store->summary.vocabulary && i < id_count(record);
         i++)
        if (ids_of(record)[i] >= store->model_vocab)
            return FAIL(error, BAD_INPUT,
                        "%s: pair %lld has the id %d, and the model's embedding has only %lld rows",
                        part->records.name.text, (long long)index, ids_of(record)[i],
                        (long long)store->model_vocab);
    return true;
}

bool pair_store_check_tokenizer(const PairStore *store, const Tokenizer *tokenizer,
                                const char *owner, Error *error) {
    return tokenizer_made_store(tokenizer, store->summary.tokenizer) ||
           FAIL(error, BAD_INPUT,
                "the tokenizer of %s differs from that of %s; prepare the data with '--tokenizer "
                "%s'",
                parts(store)->records.name.text, path_short(owner), path_short(owner));
}
