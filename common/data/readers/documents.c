#include "common/data/readers/documents.h"

#include "common/base/hash.h"
#include "common/base/text.h"
#include "common/data/readers/json_lines.h"

#include <inttypes.h>
#include <xxhash.h>

#define OR_AS_TEXT "to read it as plain text, give --field none or data.field=none"

static bool names_field(const Documents *d) {
    return *d->field && strcmp(d->field, "auto") != 0;
}

/* NULL for plain text. */
static const char *field_by_name(const Documents *d, const char *path) {
    static const char *const endings[] = {".jsonl", ".ndjson", ".jsonl.gz", ".ndjson.gz",
                                          ".json.gz"};
    if (names_field(d)) return strcmp(d->field, "none") == 0 ? NULL : d->field;
    for (size_t i = 0; i < LENGTH(endings); i++)
        if (path_ends_with(path, endings[i])) return "text";
    return NULL;
}

static bool guess_field(DocumentReader *r, const char *path, Error *error) {
    const Documents *d = r->documents;
    const bool undecided = !names_field(d) && !d->by_name && !field_by_name(d, path);
    const JsonStart start =
        undecided ? json_start(text_file_pending(&r->source), r->source.ended) : STARTS_AS_TEXT;
    r->guessed = start == STARTS_AS_OBJECT;
    return start != STARTS_AS_ARRAY ||
           FAIL(error, BAD_INPUT,
                "%s is a JSON array; turn it into JSON Lines with: jq -c '.[]'; " OR_AS_TEXT,
                path_short(path));
}

static size_t divisible_size(const DocumentReader *r, const TextChunk *chunk) {
    const TextFile *source = &r->source;
    const Bytes text = text_file_pending(source);
    if (source->ended) return text.size;
    if (!chunk->field) return r->last_break ? r->last_break(text) : text.size;
    const char *end = memrchr(text.data, source->newline, text.size);
    return end ? (size_t)(end - text.data) + 1 : 0;
}

bool document_reader_next(DocumentReader *r, TextChunk *chunk, bool *last, Error *error) {
    const Inputs *inputs = r->documents->inputs;
    TextFile *source = &r->source;
    chunk->starts = !r->started;
    if (r->started ? !text_file_read_more(source, error)
                   : !text_file_open(source, inputs_at(inputs, r->next), error))
        return false;
    chunk->path = inputs_at(inputs, r->next)->path;
    if (chunk->starts && !guess_field(r, chunk->path, error)) return false;
    chunk->guessed = r->guessed;
    chunk->field = r->guessed ? "text" : field_by_name(r->documents, chunk->path);
    chunk->line = source->line;

    size_t size;
    while ((size = divisible_size(r, chunk)) == 0 && !source->ended)
        /* Doubling keeps the search linear. */
        for (const size_t enough = 2 * text_file_pending(source).size + 1;
             text_file_pending(source).size < enough && !source->ended;)
            if (!text_file_read_more(source, error)) return false;
    buffer_clear(&chunk->text);
    buffer_append(&chunk->text, text_file_pending(source).data, size);
    text_file_take(source, size);
    if (chunk->field && source->newline == '\r')
        for (size_t i = 0; i < chunk->text.size; i++)
            if (chunk->text.data[i] == '\r') chunk->text.data[i] = '\n';

    const int64_t position = r->completed + text_file_position(source);
    chunk->share = inputs->size > 0 ? (double)position / (double)inputs->size : -1;
    r->started = !source->ended;
    if (source->ended) {
        r->completed = position;
        text_file_close(source);
        *last = ++r->next == inputs_count(inputs);
    }
    return buffer_check(&chunk->text, error);
}

void document_reader_close(DocumentReader *r) {
    text_file_close(&r->source);
}

static bool visit_line(const TextChunk *chunk, Bytes line, TextVisit *visit, void *context,
                       Error *error) {
    json_auto_t *object = json_line_parse(line, error);
    Bytes text;
    bool ok = object && json_line_text(object, chunk->field, &text, error);
    if (!ok && chunk->guessed)
        error_set(error, error->kind, "%s; the file begins like JSON Lines, so %s" OR_AS_TEXT,
                  error->message, object ? "name the member with --field or data.field, or " : "");
    return ok && (text.size == 0 || visit(context, &text, true, error));
}

bool text_chunk_visit(const TextChunk *chunk, TextVisit *visit, void *context, Error *error) {
    const Bytes all = buffer_bytes(&chunk->text);
    Bytes rest = all, line = all;
    bool ok = chunk->field || all.size == 0 || visit(context, &line, chunk->starts, error);
    while (ok && chunk->field && text_next_line(&rest, &line))
        ok = text_trim(line).size == 0 || visit_line(chunk, line, visit, context, error);
    return ok ||
           FAIL_WITHIN(error, "%s:%" PRId64, path_short(chunk->path),
                       chunk->line +
                           text_count((Bytes){all.data, (size_t)(line.data - all.data)}, '\n'));
}

bool documents_hash(const Documents *documents, uint64_t seed, uint64_t *hash, Error *error) {
    XXH3_state_t *state = XXH3_createState();
    DocumentReader reader = {.documents = documents};
    TextChunk chunk = {0};
    bool ok = state || FAIL_MEMORY(error);
    *hash = seed;
    for (bool last = false; ok && !last;) {
        ok = document_reader_next(&reader, &chunk, &last, error);
        if (chunk.starts)
            XXH3_64bits_reset_withSeed(state, chunk.field ? hash_bytes(bytes_of(chunk.field), *hash)
                                                          : *hash);
        XXH3_64bits_update(state, buffer_text(&chunk.text), chunk.text.size);
        *hash = XXH3_64bits_digest(state);
    }
    buffer_free(&chunk.text);
    document_reader_close(&reader);
    XXH3_freeState(state);
    return ok;
}
