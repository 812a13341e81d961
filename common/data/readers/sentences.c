#include "common/data/readers/sentences.h"

#include "common/base/text.h"

#include <inttypes.h>

bool sentences_begin(SentenceReader *r, Error *error) {
    table_close(&r->table);
    if (!text_file_begin(&r->source, error)) return false;
    r->splitter = (JsonSplitter){0};
    if ((r->content = content_of(&r->source)) != CONTENT_TABLE) return true;
    if (!table_open(&r->table, &r->source, error)) return false;
    r->table.keeps_empty_rows = true;
    return true;
}

bool sentences_open(SentenceReader *r, const Input *input, const ReadOptions *options,
                    Error *error) {
    *r = (SentenceReader){0};
    bool found;
    return text_file_open(&r->source, input, options, error) &&
           text_file_next(&r->source, &found, error) &&
           (found || FAIL(error, BAD_INPUT, "%s holds no files", path_short(input->path))) &&
           sentences_begin(r, error);
}

bool sentences_open_path(SentenceReader *r, const char *path, const ReadOptions *options,
                         Error *error) {
    Path copy = path_format("%s", path);
    return sentences_open(r, &(Input){.path = copy.text, .copy = -1}, options, error);
}

void sentences_close(SentenceReader *r) {
    table_close(&r->table);
    text_file_close(&r->source);
    rows_free(&r->texts[0]);
}

static bool take_text(SentenceReader *r, Bytes *record, Error *error) {
    if (!json_record_texts(*record, r->source.options, r->texts, error)) return false;
    if (rows_count(&r->texts[0]) != 1)
        return FAIL(error, BAD_INPUT, "'%s' is a list, and must be one sentence",
                    first_field(r->source.options));
    *record = rows_at(&r->texts[0], 0);
    return true;
}

static bool next_row(SentenceReader *r, Bytes *sentence, Error *error) {
    Bytes fields[MOST_PAIR_FIELDS] = {0};
    const bool ok = table_next_row(&r->table, fields, &r->faulty, error);
    r->line = r->table.line;
    *sentence = fields[0].data ? text_trim(fields[0]) : fields[0];
    return ok;
}

bool sentences_next(SentenceReader *r, Bytes *sentence, Error *error) {
    if (r->content == CONTENT_TABLE) return next_row(r, sentence, error);
    TextFile *source = &r->source;
    const int64_t offset = source->offset;
    const bool of_records = r->content == CONTENT_JSON;
    r->faulty = false;
    r->line = source->line;
    if (!(of_records ? json_next_record(&r->splitter, source, sentence, error)
                     : text_file_line(source, sentence, error)))
        return false;
    if (!sentence->data) return true;
    if (of_records) r->line = r->splitter.line;
    r->faulty = !(of_records ? take_text(r, sentence, error) : text_check(sentence, offset, error));
    *sentence = text_trim(*sentence);
    return !r->faulty || FAIL_WITHIN(error, "%s:%" PRId64, text_file_name(source), r->line);
}

bool sentences_check_only(SentenceReader *r, Error *error) {
    if (!unpacker_in_archive(&r->source.unpacker)) return true;
    const Path first = r->source.unpacker.name;
    bool found;
    return unpacker_next(&r->source.unpacker, &found, error) &&
           (!found || FAIL(error, BAD_INPUT,
                           "the archive has both %s and %s, and one file is needed; unpack it",
                           first.text, text_file_name(&r->source)));
}

bool sentences_read_rest(SentenceReader *r, Rows *sentences, Error *error) {
    rows_clear(sentences);
    bool ok = true;
    for (Bytes sentence; (ok = sentences_next(r, &sentence, error)) && sentence.data;)
        rows_add(sentences, sentence);
    return ok && rows_check(sentences, error);
}

bool sentences_read(const char *path, Rows *sentences, Error *error) {
    static const ReadOptions defaults;
    SCOPED(sentences_close) SentenceReader r = {0};
    return sentences_open_path(&r, path, &defaults, error) &&
           sentences_read_rest(&r, sentences, error) && sentences_check_only(&r, error);
}

void sentences_drop_blank(Rows *sentences, size_t least) {
    while (rows_count(sentences) > least && rows_at(sentences, rows_count(sentences) - 1).size == 0)
        sentences->ends.size -= sizeof(size_t);
}
