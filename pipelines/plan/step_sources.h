/* Where the keys that make up a step's size were set. A file and a command line may each state that
 * size, as one number or as train.batch x train.accumulate. */
#pragma once

#include <stdbool.h>

typedef struct {
    bool size_in_file;                              /* tokens or samples per step */
    bool size_given, batch_given, accumulate_given; /* on the command line */
} StepSources;
