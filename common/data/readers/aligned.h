/* Reads two files side by side, whose sentences are each other's translations. Files that may have
 * slipped against each other are BAD_INPUT. */
#pragma once

#include "common/data/readers/sentences.h"

typedef struct {
    SentenceReader sides[2];
    int64_t count;           /* of the lines that both have had */
    int64_t last_filled[2];  /* the last that was not blank */
    int64_t lone_blanks[2];  /* those that are blank on that side alone, */
    int64_t first_blanks[2]; /* and the first of them */
} AlignedFiles;

/* Closing is safe after a failure, and on {0}. */
bool aligned_open(AlignedFiles *files, const Input inputs[2], const ReadOptions *options,
                  Error *error);
void aligned_close(AlignedFiles *files);

/* The sentences last until the next call, and may be empty. At the end, `sides[0].data` is NULL. */
bool aligned_next(AlignedFiles *files, Bytes sides[2], BadRows *bad, Error *error);
