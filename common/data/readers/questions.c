#include "common/data/readers/questions.h"

#include "common/data/readers/json_records.h"
#include "common/data/readers/json_strings.h"

#include <math.h>

#define FORM "{\"query\": \"...\", \"choices\": [\"...\", \"...\"], \"gold\": 0}"

typedef struct {
    Rows query, choices;
    QuestionVisit *visit;
    void *context;
} Reader;

static bool add_text(Bytes record, const json_t *value, const char *name, Rows *texts,
                     Error *error) {
    if (!json_is_string(value)) return FAIL(error, BAD_INPUT, "%s is not a string", name);
    const bool ok = json_string_decode(record, json_string_value(value), &texts->data, error) ||
                    FAIL_WITHIN(error, "%s", name);
    rows_end(texts);
    return ok && rows_check(texts, error);
}

static bool read_record(Reader *r, Bytes record, Error *error) {
    static const char *const names[] = {"query", "choices", "gold"};
    json_auto_t *object = json_record_parse(record, error);
    const json_t *members[LENGTH(names)];
    if (!object) return false;
    for (size_t i = 0; i < LENGTH(names); i++)
        if (!(members[i] = json_record_member(object, bytes_of(names[i]))))
            return FAIL(error, BAD_INPUT, "the record has no '%s'; a question is " FORM, names[i]);
    const size_t count = json_array_size(members[1]);
    const double gold = json_is_number(members[2]) ? json_number_value(members[2]) : -1;
    if (count < 2) return FAIL(error, BAD_INPUT, "'choices' must be a list of two or more strings");
    if (gold < 0 || gold >= (double)count || gold != floor(gold))
        return FAIL(error, BAD_INPUT,
                    "'gold' must be the index of a choice: a number from 0 to %zu", count - 1);

    rows_clear(&r->query);
    rows_clear(&r->choices);
    bool ok = add_text(record, members[0], "'query'", &r->query, error);
    for (size_t i = 0; ok && i < count; i++)
        ok = add_text(record, json_array_get(members[1], i), "a choice", &r->choices, error);
    return ok && r->visit(r->context,
                          &(Question){.query = rows_at(&r->query, 0),
                                      .choices = &r->choices,
                                      .gold = (size_t)gold},
                          error);
}

static bool read_file(Reader *r, TextFile *source, Error *error) {
    JsonSplitter splitter = {0};
    if (!text_file_begin(source, error)) return false;
    for (Bytes record; json_next_record(&splitter, source, &record, error);) {
        if (!record.data) return true;
        if (!read_record(r, record, error))
            return FAIL_WITHIN(error, "%s:%lld", text_file_name(source), (long long)splitter.line);
    }
    return false;
}

bool questions_read(const Input *input, QuestionVisit *visit, void *context, Error *error) {
    const ReadOptions options = {.all_fields = true};
    Reader r = {.visit = visit, .context = context};
    SCOPED(text_file_close) TextFile source = {0};
    bool found = true, ok = text_file_open(&source, input, &options, error);
    while (ok && found)
        ok = text_file_next(&source, &found, error) && (!found || read_file(&r, &source, error));
    rows_free(&r.query);
    rows_free(&r.choices);
    return ok;
}
