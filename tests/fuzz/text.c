/* Text, JSON Lines and tables, in each encoding. */
#include "common/base/text.h"
#include "common/data/readers/documents.h"
#include "common/data/readers/flores.h"
#include "common/data/readers/pair_reader.h"
#include "tests/fuzz/fuzz.h"

static void assert_utf8(Bytes text) {
    while (text.size > 0) {
        const int32_t code = text_next(&text);
        assert(code >= 0);
    }
}

static bool visit(void *context, Bytes *text, bool starts_document, Error *error) {
    (void)context, (void)starts_document, (void)error;
    assert(text->size > 0);
    assert_utf8(*text);
    return true;
}

static void read_documents(const Documents *documents) {
    DocumentReader reader = {.documents = documents};
    TextChunk piece = {0};
    Error error = {0};
    for (bool ok = true, last = false; ok && !last;)
        ok = checked(document_reader_next(&reader, &piece, &last, &error) &&
                         text_chunk_visit(&piece, visit, NULL, &error),
                     &error);
    buffer_free(&piece.text);
    document_reader_close(&reader);
}

void fuzz_documents(Bytes input) {
    Inputs inputs = {0};
    Rows lines = {0};
    Error error = {0};
    inputs_add(&inputs, write_file("in", input), &error);
    read_documents(&(Documents){.inputs = &inputs, .field = "none"});
    read_documents(&(Documents){.inputs = &inputs, .field = "auto"});
    read_documents(&(Documents){.inputs = &inputs, .field = "a.text"});
    if (checked(lines_read("in", &lines, &error), &error)) assert_utf8(buffer_bytes(&lines.data));
    rows_free(&lines);
    inputs_free(&inputs);
}

static void read_pairs(const PairFiles *files) {
    PairReader reader = {.files = files};
    Error error = {0};
    for (Bytes sides[2];
         checked(pair_reader_next(&reader, sides, &error), &error) && sides[0].data;) {
        assert_utf8(sides[0]);
        assert_utf8(sides[1]);
    }
    pair_reader_close(&reader);
}

/* One file of pairs, or two that are aligned. */
void fuzz_pairs(Bytes input) {
    Inputs inputs = {0};
    Error error;
    inputs_add(&inputs, write_file("first", next_file(&input)), &error);
    if (input.size > 0) inputs_add(&inputs, write_file("second", input), &error);
    read_pairs(
        &(PairFiles){.inputs = &inputs, .columns = {"src", "trg"}, .aligned = input.size > 0});
    if (input.size == 0) read_pairs(&(PairFiles){.inputs = &inputs, .columns = {"2", "1"}});
    inputs_free(&inputs);
}
