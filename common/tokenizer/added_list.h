/* Gathers a tokenizer's added tokens from all its files, and gives them their ids. As in the
 * tokenizers library, one that the vocabulary has keeps its id, and the others follow the
 * vocabulary in order, whatever ids the files state. */
#pragma once

#include "common/base/json.h"

/* Starts as {0}, and is freed after a failure too. It borrows the tokenizer.json. */
typedef struct {
    json_t *tokens; /* by their content, in order, as tokenizer.json lists them */
    const json_t *vocabulary;
    bool failed; /* for want of memory */
} AddedList;

/* `by_id` is a configuration's added_tokens_decoder, and `by_content` added_tokens.json. Either may
 * be NULL. */
bool added_list_read(AddedList *list, const json_t *root, json_t *by_id, json_t *by_content,
                     Error *error);
void added_list_free(AddedList *list);

/* Adds a special token, unless it is there. `options` may be an object that has them. */
void added_list_name(AddedList *list, const char *content, const json_t *options);

bool added_list_has(const AddedList *list, const char *content);

/* Whether it has been added, or is in the vocabulary. */
bool added_list_knows(const AddedList *list, const char *content);

/* Gives the ids, and replaces the file's "added_tokens". */
bool added_list_finish(AddedList *list, json_t *root, Error *error);

/* Once finished. -1 for a token that was not added. */
int32_t added_list_id(const AddedList *list, const char *content);

/* The file's list as an added_tokens_decoder. NULL without memory. */
json_t *added_list_by_id(const json_t *root);
