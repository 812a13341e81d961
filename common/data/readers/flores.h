/* FLORES-200 as it is distributed: FOLDER/SPLIT/LANGUAGE.SPLIT, with a sentence on each line. */
#pragma once

#include "common/base/json.h"
#include "common/base/rows.h"

#define FLORES_PIVOT "eng_Latn"

/* Appends the list of languages to score: those of `wanted`, or for "all", every one in the folder
 * but English. Fails unless each can be read, and has as many lines as the English. */
bool flores_languages(const char *folder, const char *split, const char *wanted, Buffer *languages,
                      Error *error);

/* Replaces the rows. Blank lines at the end are left out. */
bool flores_read(const char *folder, const char *split, const char *language, Rows *lines,
                 Error *error);

bool flores_has(const char *folder, const char *split);

/* Replaces the rows by every line of a text file. */
bool lines_read(const char *path, Rows *lines, Error *error);

/* From the end, while there are more than `least`. */
void lines_drop_blank(Rows *lines, size_t least);

/* xSIM++'s file, which maps each altered sentence to its "src" and "errtype". They are
 * targets, so the direction must be src_to_trg. */
json_t *alterations_read(const char *path, const char *direction, Error *error);
