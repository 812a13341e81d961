/* Reads running text in chunks that can be tokenized in parallel. A file is one document, or in
 * JSON Lines each line is. The inputs are borrowed until the reader is closed, and the caller frees
 * a chunk's text. Faulty input is BAD_INPUT, with its file and line. */
#pragma once

#include "common/data/readers/text_file.h"

typedef struct {
    const Inputs *inputs;
    /* The field of JSON Lines that holds a document. With "" or "auto" it is "text", in files
     * that are named as JSON Lines or begin like JSON. With "none", all are plain text. */
    const char *field;
    bool by_name; /* how they begin does not count, as in runs that earlier releases began */
} Documents;

typedef struct {
    Buffer text; /* whole lines, if they are JSON */
    const char *path, *field;
    bool guessed; /* the field, from how the file begins */
    int64_t line;
    bool starts;  /* it is the first of its file */
    double share; /* the fraction of the input that has been read, or negative */
} TextChunk;

/* Starts as {.documents}, perhaps with `last_break`. */
typedef struct {
    const Documents *documents;
    size_t (*last_break)(Bytes text); /* as a Tokenizer's */
    size_t next;
    int64_t completed;
    TextFile source;
    bool started, guessed;
} DocumentReader;

/* Overwrites the chunk, which starts as {0}, with the next one. */
bool document_reader_next(DocumentReader *reader, TextChunk *chunk, bool *last, Error *error);
void document_reader_close(DocumentReader *reader);

/* On failure, `text` must be left where the fault is. */
typedef bool TextVisit(void *context, Bytes *text, bool starts_document, Error *error);

/* Calls `visit` on each non-empty text of a chunk, and names the file and line of a fault. */
bool text_chunk_visit(const TextChunk *chunk, TextVisit *visit, void *context, Error *error);

/* Of the text, however it is compressed or encoded. Stored runs depend on it. */
bool documents_hash(const Documents *documents, uint64_t seed, uint64_t *hash, Error *error);
