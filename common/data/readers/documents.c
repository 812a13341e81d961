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
    const bool open = !names_field(d) && !d->by_name && !field_by_name(d, path);
    const JsonStart start =
        open ? json_start(source_pending(&r->source), r->source.ended) : STARTS_AS_TEXT;
    r->guessed = start == STARTS_AS_OBJECT;
    return start != STARTS_AS_ARRAY ||
           FAIL(error, BAD_INPUT,
                "%s is a JSON array; turn it into JSON Lines with: jq -c '.[]'; " OR_AS_TEXT,
                path_short(path));
}

static size_t divisible_size(const Source *source, const Piece *piece, LastBreak *last_break,
                             const void *context) {
    const Bytes text = source_pending(source);
    if (source->ended) return text.size;
    if (!piece->field) return last_break ? last_break(context, text) : text.size;
    const char *end = memrchr(text.data, source->newline, text.size);
    return end ? (size_t)(end - text.data) + 1 : 0;
}

bool document_reader_next(DocumentReader *r, LastBreak *last_break, const void *context,
                          Piece *piece, bool *last, Error *error) {
    const Inputs *inputs = r->documents->inputs;
    Source *source = &r->source;
    piece->starts = !r->started;
    if (r->started ? !source_read_more(source, error)
                   : !source_open(source, inputs_at(inputs, r->next), error))
        return false;
    piece->path = inputs_at(inputs, r->next)->path;
    if (piece->starts && !guess_field(r, piece->path, error)) return false;
    piece->guessed = r->guessed;
    piece->field = r->guessed ? "text" : field_by_name(r->documents, piece->path);
    piece->line = source->line;

    size_t size;
    while ((size = divisible_size(source, piece, last_break, context)) == 0 && !source->ended)
        /* Doubling keeps the search linear. */
        for (const size_t enough = 2 * source_pending(source).size + 1;
             source_pending(source).size < enough && !source->ended;)
            if (!source_read_more(source, error)) return false;
    buffer_clear(&piece->text);
    buffer_append(&piece->text, source_pending(source).data, size);
    source_take(source, size);
    if (piece->field && source->newline == '\r')
        for (size_t i = 0; i < piece->text.size; i++)
            if (piece->text.data[i] == '\r') piece->text.data[i] = '\n';

    const int64_t position = r->completed + source_position(source);
    piece->share = inputs->size > 0 ? (double)position / (double)inputs->size : -1;
    r->started = !source->ended;
    if (source->ended) {
        r->completed = position;
        source_close(source);
        *last = ++r->next == inputs_count(inputs);
    }
    return !piece->text.failed || FAIL_MEMORY(error);
}

void document_reader_close(DocumentReader *r) {
    source_close(&r->source);
}

static bool visit_line(const Piece *piece, Bytes line, TextVisit *visit, void *context,
                       Error *error) {
    json_t *object = json_line_parse(line, error);
    Bytes text;
    bool ok = object && json_line_text(object, piece->field, &text, error);
    if (!ok && piece->guessed) {
        const Error cause = *error;
        error_set(error, cause.kind, "%s; the file begins like JSON Lines, so %s" OR_AS_TEXT,
                  cause.message, object ? "name the member with --field or data.field, or " : "");
    }
    ok = ok && (text.size == 0 || visit(context, &text, true, error));
    json_decref(object);
    return ok;
}

bool piece_visit(const Piece *piece, TextVisit *visit, void *context, Error *error) {
    const Bytes all = buffer_bytes(&piece->text);
    Bytes rest = all, line = all;
    bool ok = piece->field || all.size == 0 || visit(context, &line, piece->starts, error);
    while (ok && piece->field && text_next_line(&rest, &line))
        ok = text_trim(line).size == 0 || visit_line(piece, line, visit, context, error);
    return ok ||
           FAIL_WITHIN(error, "%s:%" PRId64, path_short(piece->path),
                       piece->line +
                           text_count((Bytes){all.data, (size_t)(line.data - all.data)}, '\n'));
}

bool documents_hash(const Documents *documents, uint64_t seed, uint64_t *hash, Error *error) {
    XXH3_state_t *state = XXH3_createState();
    DocumentReader reader = {documents};
    Piece piece = {0};
    bool ok = state || FAIL_MEMORY(error);
    *hash = seed;
    for (bool last = false; ok && !last;) {
        ok = document_reader_next(&reader, NULL, NULL, &piece, &last, error);
        if (piece.starts)
            XXH3_64bits_reset_withSeed(state, piece.field ? hash_bytes(bytes_of(piece.field), *hash)
                                                          : *hash);
        XXH3_64bits_update(state, buffer_text(&piece.text), piece.text.size);
        *hash = XXH3_64bits_digest(state);
    }
    buffer_free(&piece.text);
    document_reader_close(&reader);
    XXH3_freeState(state);
    return ok;
}
