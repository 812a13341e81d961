/* Text, JSON and tables, in each encoding and archive. */
#include "common/base/text.h"
#include "common/data/readers/conversations.h"
#include "common/data/readers/questions.h"
#include "tests/fuzz/fuzz.h"

static void assert_utf8(Bytes text) {
    while (text.size > 0) {
        const int32_t code = text_next(&text);
        assert(code >= 0);
    }
}

static bool visit(void *files, Bytes texts[MOST_PAIR_FIELDS], bool starts_document, Error *error) {
    (void)starts_document, (void)error;
    assert(corpus_of_pairs(files) || texts[0].size > 0);
    for (int i = 0; i < MOST_PAIR_FIELDS; i++) assert_utf8(texts[i]);
    return true;
}

/* With bad rows skipped too, which reads on past them. */
static void read_corpus(CorpusFiles files) {
    Error error = {0};
    if (checked(corpus_visit(&files, visit, &files, &error), &error)) return;
    files.options.skip_bad_rows = true;
    checked(corpus_visit(&files, visit, &files, &error), &error);
}

static bool visit_conversation(void *context, json_t *conversation, Error *error) {
    (void)context, (void)error;
    const json_t *messages = json_object_get(conversation, "messages");
    bool answered = false;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        assert(json_is_string(json_object_get(message, "content")));
        answered |= strcmp(json_get_text(message, "role"), "assistant") == 0;
    }
    /* Jansson writes only valid UTF-8. */
    const size_t size = json_dumpb(conversation, NULL, 0, 0);
    assert(answered && size > 0);
    return true;
}

static void read_conversations(const Inputs *inputs, const char *field) {
    CorpusFiles files = {.inputs = inputs, .options = {.fields = {field}, .skip_bad_rows = true}};
    Error error = {0};
    bool holds;
    checked(corpus_holds_conversations(&files, &holds, &error), &error);
    files.options.conversations = true;
    SCOPED(corpus_reader_close) CorpusReader reader = {.files = &files};
    SCOPED(chunk_free) Chunk chunk = {0};
    for (bool ok = true, last = false; ok && !last;)
        ok = checked(corpus_reader_next(&reader, &chunk, &last, &error) &&
                         chunk_visit_conversations(&chunk, visit_conversation, NULL, &error),
                     &error);
}

void fuzz_documents(Bytes input) {
    static const char *const fields[] = {"none", "auto", "a.text", "2"};
    Inputs inputs = {0};
    Rows lines = {0};
    Error error = {0};
    uint64_t hash;
    inputs_add(&inputs, write_file("in", input), &error);
    for (size_t i = 0; i < LENGTH(fields); i++)
        read_corpus((CorpusFiles){.inputs = &inputs, .options.fields = {fields[i]}});
    read_corpus((CorpusFiles){.inputs = &inputs, .options.encoding = "SHIFT_JIS"});
    read_conversations(&inputs, "auto");
    read_conversations(&inputs, "2");
    checked(corpus_hash(&(CorpusFiles){.inputs = &inputs}, 0, &hash, &error), &error);
    if (checked(sentences_read("in", &lines, &error), &error))
        assert_utf8(buffer_bytes(&lines.data));
    rows_free(&lines);
    inputs_free(&inputs);
}

/* One file of pairs, or two that are aligned. */
void fuzz_pairs(Bytes input) {
    Inputs inputs = {0};
    Error error;
    inputs_add(&inputs, write_file("first", next_file(&input)), &error);
    if (input.size > 0) {
        inputs_add(&inputs, write_file("second", input), &error);
        read_corpus((CorpusFiles){.inputs = &inputs, .aligned = true});
    } else {
        read_corpus((CorpusFiles){.inputs = &inputs, .options.fields = {"src", "trg", "neg"}});
        read_corpus((CorpusFiles){.inputs = &inputs, .options.fields = {"1", "2", "3"}});
        read_corpus((CorpusFiles){.inputs = &inputs, .options.fields = {"src", "trg"}});
        read_corpus(
            (CorpusFiles){.inputs = &inputs, .options = {.fields = {"2", "1"}, .version_1 = true}});
    }
    inputs_free(&inputs);
}

static bool visit_question(void *context, const Question *question, Error *error) {
    (void)context, (void)error;
    assert(rows_count(question->choices) >= 2 && question->gold < rows_count(question->choices));
    assert_utf8(question->query);
    assert_utf8(buffer_bytes(&question->choices->data));
    return true;
}

void fuzz_questions(Bytes input) {
    Inputs inputs = {0};
    Error error = {0};
    inputs_add(&inputs, write_file("in", input), &error);
    checked(questions_read(inputs_at(&inputs, 0), visit_question, NULL, &error), &error);
    inputs_free(&inputs);
}
