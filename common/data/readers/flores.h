/* Reads FLORES-200 as it is distributed: FOLDER/SPLIT/LANGUAGE.SPLIT, with a sentence on each line.
 * The split is dev or devtest. A missing or misaligned file is BAD_INPUT. */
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

/* Drops blank lines from the end, while there are more than `least` lines. */
void lines_drop_blank(Rows *lines, size_t least);

/* xSIM++'s file, which maps each altered sentence to its "src" and "errtype". They are
 * targets, so the direction must be src_to_trg. */
json_t *xsim_alterations_read(const char *path, const char *direction, Error *error);
