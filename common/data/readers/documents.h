/* Running text, in pieces that can be worked on apart. A file is one document, or in JSON Lines
 * each line is. */
#pragma once

#include "common/data/readers/text_file.h"

typedef struct {
    const Inputs *inputs;
    /* The member of JSON Lines that holds a document. With "" or "auto" it is "text", in files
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
    double share; /* of the input that has been read, or negative */
} Piece;

/* Starts as {documents}. */
typedef struct {
    const Documents *documents;
    size_t next;
    int64_t completed;
    Source source;
    bool started, guessed;
} DocumentReader;

/* The last place where text may be divided, or 0. */
typedef size_t LastBreak(const void *context, Bytes text);

/* Replaces the piece. With no `last_break`, text is divided between any two characters. */
bool document_reader_next(DocumentReader *reader, LastBreak *last_break, const void *context,
                          Piece *piece, bool *last, Error *error);
void document_reader_close(DocumentReader *reader);

/* On failure, `text` must be left where the fault is. */
typedef bool TextVisit(void *context, Bytes *text, bool starts_document, Error *error);

/* Calls `visit` on each text of a piece that is not empty, and names the file and line of a fault.
 */
bool piece_visit(const Piece *piece, TextVisit *visit, void *context, Error *error);

/* Of the text, however it is compressed or encoded. Stored runs depend on it. */
bool documents_hash(const Documents *documents, uint64_t seed, uint64_t *hash, Error *error);
