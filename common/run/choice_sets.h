/* The files of eval.choices, tokenized as lm-evaluation-harness does it. A choice follows its query
 * after one space, and its tokens are those of both together, past as many as the query has alone.
 * Whatever is wrong with a file is BAD_INPUT. */
#pragma once

#include "common/config/config.h"
#include "common/nn/transformer.h"
#include "common/tokenizer/tokenizer.h"

enum { MAX_CHOICE_SETS = 256 };

typedef struct {
    int64_t targets;    /* the last so many of its ids */
    int64_t characters; /* of its text, without the space */
} Choice;

typedef struct {
    size_t first, count; /* of the set's choices */
    size_t gold;         /* from `first` */
} EncodedQuestion;

typedef struct {
    Path name; /* the file's, without its endings */
    Buffer questions, choices;
    Rows ids; /* for each choice: the newest tokens of the query that fit, and then its own */
} ChoiceSet;

/* Starts as {0}. */
typedef struct {
    ChoiceSet *sets;
    size_t count;
    int64_t longest; /* of the sequences that a model must take */
} ChoiceSets;

/* `tokenizer` may be NULL, which is refused. Free the sets after a failure too. */
bool choice_sets_read(ChoiceSets *sets, const Config *config, const Tokenizer *tokenizer,
                      const TransformerConfig *model, Error *error);
void choice_sets_free(ChoiceSets *sets);

static inline size_t question_count(const ChoiceSet *set) {
    return set->questions.size / sizeof(EncodedQuestion);
}

static inline EncodedQuestion question_at(const ChoiceSet *set, size_t index) {
    return ((const EncodedQuestion *)(const void *)set->questions.data)[index];
}

static inline Choice choice_at(const ChoiceSet *set, size_t index) {
    return ((const Choice *)(const void *)set->choices.data)[index];
}
