#include "common/data/readers/aligned.h"

#include <inttypes.h>

bool aligned_open(AlignedFiles *f, const Input inputs[2], const ReadOptions *options,
                  Error *error) {
    *f = (AlignedFiles){0};
    return sentences_open(&f->sides[0], &inputs[0], options, error) &&
           sentences_open(&f->sides[1], &inputs[1], options, error);
}

void aligned_close(AlignedFiles *f) {
    sentences_close(&f->sides[0]);
    sentences_close(&f->sides[1]);
}

static const char *name_of(const AlignedFiles *f, int side) {
    return text_file_name(&f->sides[side].source);
}

/* Blank lines at the end of the longer file shift nothing. */
static bool check_rest(AlignedFiles *f, int longer, Bytes sentence, Error *error) {
    int64_t count = f->count, first_extra = 0;
    for (; sentence.data; count++) {
        if (sentence.size > 0 && first_extra == 0) first_extra = f->sides[longer].line;
        if (!sentences_next(&f->sides[longer], &sentence, error)) return false;
    }
    return first_extra == 0 ||
           FAIL(error, BAD_INPUT,
                "%s:%" PRId64 ": this line has no partner, since the file has %" PRId64
                " lines and %s has %" PRId64 "; the two must be aligned line by line",
                name_of(f, longer), first_extra, count, name_of(f, !longer), f->count);
}

/* A blank line can make up for one that is missing elsewhere. Where each file has as many, they
 * would also be aligned without them, and the lines between would have other partners. */
static bool check_blanks(const AlignedFiles *f, Error *error) {
    if (f->last_filled[0] != f->last_filled[1])
        return FAIL(error, BAD_INPUT,
                    "the text of %s ends at line %" PRId64 ", and that of %s at line %" PRId64
                    "; restore the line that is missing, or if none is, remove the last from both",
                    name_of(f, 0), f->last_filled[0], name_of(f, 1), f->last_filled[1]);
    return f->lone_blanks[0] == 0 || f->lone_blanks[0] != f->lone_blanks[1] ||
           FAIL(error, BAD_INPUT,
                "%s:%" PRId64 " and %s:%" PRId64
                " are blank lines in different places, so the lines "
                "between may be shifted; remove the blank lines, or if they stand for missing "
                "translations, remove their partners too",
                name_of(f, 0), f->first_blanks[0], name_of(f, 1), f->first_blanks[1]);
}

static bool finish(AlignedFiles *f, Bytes sides[2], Error *error) {
    const int longer = sides[1].data != NULL;
    const bool ok = check_rest(f, longer, sides[longer], error) && check_blanks(f, error) &&
                    sentences_check_only(&f->sides[0], error) &&
                    sentences_check_only(&f->sides[1], error);
    sides[0].data = NULL;
    return ok;
}

bool aligned_next(AlignedFiles *f, Bytes sides[2], BadRows *bad, Error *error) {
    for (;;) {
        bool skipped = false;
        for (int side = 0; side < 2; side++) {
            SentenceReader *reader = &f->sides[side];
            if (sentences_next(reader, &sides[side], error)) continue;
            if (!reader->faulty || (!skipped && !bad_rows_skip(bad, reader->source.options, error)))
                return false;
            sides[side] = bytes_of("skipped");
            skipped = true;
        }
        if (!sides[0].data || !sides[1].data) return finish(f, sides, error);
        f->count++;
        for (int side = 0; side < 2; side++) {
            if (sides[side].size > 0) f->last_filled[side] = f->count;
            if (sides[side].size == 0 && sides[!side].size > 0 && f->lone_blanks[side]++ == 0)
                f->first_blanks[side] = f->sides[side].line;
        }
        if (!skipped) return true;
    }
}
