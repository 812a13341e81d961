#include "common/data/readers/conversations.h"

#include "common/data/readers/conversation_row.h"
#include "common/data/readers/messages.h"

#include <inttypes.h>

static bool visit_row(Chunk *chunk, size_t index, ConversationVisit *visit, void *context,
                      Error *error) {
    const ConversationRow row = {.record = rows_at(&chunk->items, index),
                                 .options = &chunk->files->options,
                                 .of_table = chunk->content == CONTENT_TABLE};
    json_auto_t *conversation = conversation_row_parse(&row, error);
    if (!conversation) return false;
    const json_t *messages = json_object_get(conversation, "messages");
    size_t bytes = 0;
    for (size_t i = 0; i < json_array_size(messages); i++)
        bytes += message_content(json_array_get(messages, i)).size;
    if (!visit(context, conversation, error)) return false;
    chunk->counts.texts++;
    chunk->counts.bytes += (int64_t)bytes;
    return true;
}

bool chunk_visit_conversations(Chunk *chunk, ConversationVisit *visit, void *context,
                               Error *error) {
    const int64_t *lines = (const void *)chunk->lines.data;
    for (size_t i = 0; i < rows_count(&chunk->items); i++) {
        if (visit_row(chunk, i, visit, context, error)) continue;
        error_prefix(error, "%s:%" PRId64, buffer_text(&chunk->name), lines[i]);
        if (!bad_rows_skip(&chunk->counts.bad, &chunk->files->options, error)) return false;
    }
    return true;
}

typedef struct {
    TextVisit *visit;
    void *context;
} Documents;

static bool visit_contents(void *context, json_t *conversation, Error *error) {
    const Documents *d = context;
    const json_t *messages = json_object_get(conversation, "messages");
    for (size_t i = 0; i < json_array_size(messages); i++) {
        Bytes texts[MOST_PAIR_FIELDS] = {message_content(json_array_get(messages, i))};
        if (texts[0].size > 0 && !d->visit(d->context, texts, true, error)) return false;
    }
    return true;
}

bool chunk_visit_contents(Chunk *chunk, TextVisit *visit, void *context, Error *error) {
    return chunk_visit_conversations(chunk, visit_contents,
                                     &(Documents){.visit = visit, .context = context}, error);
}

static bool probe_file(TextFile *source, bool *holds, Error *error) {
    enum { MOST_SKIPPED = 100 };
    const Content content = content_of(source);
    if (content == CONTENT_TEXT) return true;
    ConversationRow row = {.options = source->options, .of_table = content == CONTENT_TABLE};
    SCOPED(table_close) Table table = {0};
    JsonSplitter splitter = {0};
    if (row.of_table && !table_open(&table, source, error)) return false;
    const bool beside_text = row.of_table && table_has_column(&table, "text");
    for (BadRows bad = {0}; bad.count < MOST_SKIPPED;) {
        Bytes items[MOST_PAIR_FIELDS];
        bool faulty = false;
        if (row.of_table ? table_next_row(&table, items, &faulty, error)
                         : json_next_record(&splitter, source, items, error)) {
            row.record = items[0];
            if (!items[0].data || conversation_row_probe(&row, beside_text, holds, error)) break;
            faulty = true;
        }
        if (!faulty || !bad_rows_skip(&bad, source->options, error)) return false;
    }
    return true;
}

bool corpus_holds_conversations(const CorpusFiles *files, bool *holds, Error *error) {
    ReadOptions options = files->options;
    options.conversations = true;
    *holds = false;
    /* Runs under data.version=1 are older than conversations, and must read as they did. */
    if (corpus_of_pairs(files) || options.version_1 || reads_plain_text(&options) ||
        inputs_count(files->inputs) == 0)
        return true;
    SCOPED(text_file_close) TextFile source = {0};
    bool found;
    const bool ok =
        text_file_open(&source, inputs_at(files->inputs, 0), &options, error) &&
        text_file_next(&source, &found, error) &&
        (!found || (text_file_begin(&source, error) && probe_file(&source, holds, error)));
    return ok || error->kind == BAD_INPUT;
}
