/* Reads a file of sentences in which each one's place matters: its lines, or where it is JSON,
 * Parquet or a table, a field of its records. A reader borrows its options, and must not be moved.
 */
#pragma once

#include "common/data/readers/content.h"
#include "common/data/readers/json_records.h"
#include "common/data/readers/table.h"

typedef struct {
    TextFile source;
    Content content;
    JsonSplitter splitter;
    Table table;
    Rows texts[MOST_PAIR_FIELDS];
    int64_t line; /* of the last sentence */
    bool faulty;  /* the last failure was that sentence's, and the next can be read */
} SentenceReader;

/* An archive must hold one file. Closing is safe after a failure, and on {0}. */
bool sentences_open(SentenceReader *reader, const Input *input, const ReadOptions *options,
                    Error *error);
bool sentences_open_path(SentenceReader *reader, const char *path, const ReadOptions *options,
                         Error *error);
void sentences_close(SentenceReader *reader);

/* For a caller that opens `source` and moves through it itself: starts on its current file. */
bool sentences_begin(SentenceReader *reader, Error *error);

/* Valid UTF-8 without white space around it, which lasts until the next call. At the end,
 * `sentence->data` is NULL. */
bool sentences_next(SentenceReader *reader, Bytes *sentence, Error *error);

/* Once they are all read: fails if the archive has another file. */
bool sentences_check_only(SentenceReader *reader, Error *error);

/* Each replaces the rows: by the rest of the current file, or by all of a path. */
bool sentences_read_rest(SentenceReader *reader, Rows *sentences, Error *error);
bool sentences_read(const char *path, Rows *sentences, Error *error);

/* Drops blank ones from the end, while there are more than `least`. */
void sentences_drop_blank(Rows *sentences, size_t least);
