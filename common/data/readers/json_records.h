/* Reads JSON as records: the values of JSON Lines, the items of an array, or objects that follow
 * one another over several lines. Finding a record is quick, and parsing it can be left to another
 * thread. */
#pragma once

#include "common/base/json.h"
#include "common/base/rows.h"
#include "common/data/readers/json_strings.h"
#include "common/data/readers/text_file.h"

/* Tells JSON from prose that happens to begin with a bracket, by a file's name and its start. */
bool holds_json(const TextFile *source);

/* Starts as {0} for each file. */
typedef struct {
    bool in_array;
    int64_t line; /* where the last record began */
} JsonSplitter;

/* Takes the text of the next record, which may be faulty. At the end, `record->data` is NULL. */
bool json_next_record(JsonSplitter *splitter, TextFile *source, Bytes *record, Error *error);

/* Replaces `texts`, one for each field of the options, by what the record holds there: one string,
 * or as many in each as a list has. Null is empty, and so is a hard negative that is missing. "a.b"
 * is also member b of a, or of each item of a; "a.1" is its first item. Letter case does not
 * matter. The caller puts the file and the line before an error. */
bool json_record_texts(Bytes record, const ReadOptions *options, Rows texts[MOST_PAIR_FIELDS],
                       Error *error);

/* For a record with fixed members. It gives the record's outline (see json_strings.h), which the
 * caller releases. */
json_t *json_record_parse_as(Bytes record, OutlineNumbers numbers, Error *error);

static inline json_t *json_record_parse(Bytes record, Error *error) {
    return json_record_parse_as(record, NUMBERS_AS_REALS, error);
}

/* A member of that outline, in any letter case; or NULL. */
json_t *json_record_member(json_t *object, Bytes name);

/* Appends ", only 'a', 'b'", for a message on a member that is missing. */
void json_record_list_members(json_t *object, Buffer *names);
