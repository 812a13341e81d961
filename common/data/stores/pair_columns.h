/* What the records of a store of pairs hold besides two bare sentences: prompts, and a third
 * sequence. The store's description says so. {0} is nothing. */
#pragma once

#include "common/base/json.h"
#include "common/data/formats/samples.h"
#include "common/tokenizer/tokenizer.h"

/* The ids of a stored sentence, and the bytes of a prompt or of a column's name. */
enum { LONGEST_SENTENCE = 8192, LONGEST_SHORT_TEXT = 2000 };

enum { MOST_SEQUENCES = SIDES + 1 };

typedef struct {
    char text[LONGEST_SHORT_TEXT + 1];
} ShortText;

/* Fails on one that is too long. `what` names it there. */
bool short_text_set(ShortText *text, const char *value, const char *what, Error *error);

/* How a teacher's ids were made. */
typedef struct {
    int side;
    uint64_t tokenizer;
    Framing framing;
    int64_t vocabulary, longest;
    ShortText prompt;
} TeacherColumn;

typedef struct {
    ShortText prompts[SIDES]; /* each was tokenized with its side; a negative has the target's */
    PairExtra extra;
    ShortText negative_column;
    TeacherColumn teacher;
} PairColumns;

static inline int stored_sequences(const PairColumns *columns) {
    return SIDES + (columns->extra != EXTRA_NONE);
}

static inline bool has_prompts(const PairColumns *columns) {
    return *columns->prompts[0].text || *columns->prompts[1].text;
}

bool same_prompts(const PairColumns *a, const PairColumns *b);

/* For {0} it is `seed`. Stored runs depend on it. */
uint64_t pair_columns_hash(const PairColumns *columns, uint64_t seed);

/* Each is false if memory has run out, or the description is damaged. */
bool pair_columns_describe(const PairColumns *columns, json_t *description);
bool pair_columns_read(PairColumns *columns, const json_t *description);

json_t *framing_json(Framing framing);
bool framing_read(Framing *framing, const json_t *json);
