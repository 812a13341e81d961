/* A command line, which owns its words. It starts as {0}, and remembers a word that it had no room
 * or memory for. */
#pragma once

#include "common/config/config.h"

typedef struct {
    char *words[MAX_KEYS + 8]; /* ended by NULL */
    int count;
    bool failed;
} Words;

void words_add(Words *words, const char *word);
void words_free(Words *words);
