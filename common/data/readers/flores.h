/* Reads FLORES-200, FLORES+ and FLORES-101 as they are shipped: a folder or its archive, with a
 * file of sentences for each language in dev/ and devtest/. A missing or misaligned file is
 * BAD_INPUT. */
#pragma once

#include "common/base/json.h"
#include "common/base/rows.h"

/* A name with its script also stands for FLORES-101's file, which has none. */
#define FLORES_PIVOT "eng_Latn"

/* Appends the list of languages to score: those of `wanted`, or for "all", every one but English.
 * Fails unless each can be read, and has as many sentences as the English. */
bool flores_languages(const char *folder, const char *split, const char *wanted, Buffer *languages,
                      Error *error);

/* Replaces the rows. Blank lines at the end are left out. */
bool flores_read(const char *folder, const char *split, const char *language, Rows *lines,
                 Error *error);

bool flores_has(const char *folder, const char *split);

/* Which of the three it is, by its English file; NULL without that. */
const char *flores_edition(const char *folder, const char *split);

/* xSIM++'s file, which maps each altered sentence to its "src" and "errtype". They are
 * targets, so the direction must be src_to_trg. */
json_t *xsim_alterations_read(const char *path, const char *direction, Error *error);
