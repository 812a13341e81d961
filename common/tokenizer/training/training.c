#include "common/tokenizer/training/training.h"

#include "common/base/allocate.h"
#include "common/base/text.h"
#include "common/tokenizer/load.h"
#include "common/tokenizer/older_files.h"

typedef struct {
    bool *present;
    bool after_text;
} Alphabet;

static bool mark_characters(void *context, Bytes texts[2], bool starts_document, Error *error) {
    (void)error;
    Alphabet *alphabet = context;
    /* A new line keeps documents apart. */
    alphabet->present['\n'] |= starts_document && alphabet->after_text;
    alphabet->after_text = true;
    for (Bytes text = texts[0]; text.size > 0;) alphabet->present[text_next(&text)] = true;
    return true;
}

static json_t *vocabulary_of(const bool *present) {
    json_t *vocabulary = json_object();
    SCOPED(buffer_free) Buffer text = {0};
    for (int32_t code = 1, id = 0; vocabulary && code < CODE_POINTS; code++) {
        if (!present[code]) continue;
        buffer_clear(&text);
        text_append_character(&text, code);
        if (!text.failed && json_object_set_new(vocabulary, text.data, json_integer(id++)) == 0)
            continue;
        json_decref(vocabulary);
        vocabulary = NULL;
    }
    return vocabulary;
}

Tokenizer *tokenizer_train_characters(const CorpusFiles *const *texts, int count, Error *error) {
    bool *present = allocate(CODE_POINTS, sizeof *present, error), ok = present != NULL;
    for (int i = 0; ok && i < count; i++)
        ok = corpus_visit(texts[i], mark_characters, &(Alphabet){.present = present}, error);
    json_t *vocabulary = ok ? vocabulary_of(present) : NULL;
    free(present);
    if (vocabulary && json_object_size(vocabulary) == 0) {
        ok = corpus_refuse_empty(texts[0], error);
        json_decref(vocabulary);
    }
    return ok ? tokenizer_from_json(characters_json(vocabulary), error) : NULL;
}
