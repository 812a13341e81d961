/* loss.widths: the lengths of an embedding's start that are trained to serve as embeddings too
 * (Kusupati et al., 2022). */
#pragma once

#include "common/config/config.h"

enum { MOST_WIDTHS = 16 };

typedef struct {
    int64_t values[1 + MOST_WIDTHS];
    int count;
} Widths;

/* The whole width always comes first. Fails with BAD_INPUT on one that an embedding lacks. */
bool matryoshka_widths(const Config *config, int64_t whole, Widths *widths, Error *error);
