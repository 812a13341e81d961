#include "pipelines/sweep/words.h"

#include <stdlib.h>

void words_add(Words *w, const char *word) {
    char *copy = (size_t)w->count + 1 < LENGTH(w->words) ? strdup(word) : NULL;
    if (copy) w->words[w->count++] = copy;
    w->failed |= !copy;
}

void words_free(Words *w) {
    for (int i = 0; i < w->count; i++) free(w->words[i]);
}
