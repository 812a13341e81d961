/* The mean loss of a model over the windows of a token file. */
#pragma once

#include "common/models/instance.h"
#include "common/store/tokens.h"

typedef struct {
    double loss;
    int64_t tokens;
} Validation;

/* Scores every whole window, or `most` of them spread evenly where there are more. Needs the
 * instance's scoring pass. Fails with STOPPED when asked to stop. */
bool validate(Instance *model, TokenStore *store, int64_t seq_len, int64_t most, Validation *result,
              Error *error);
