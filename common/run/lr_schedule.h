/* Learning-rate schedules: pure functions of the settings and the step. */
#pragma once

#include "common/config/config.h"

/* The learning rate of a step, counted from 1, under a resolved configuration. */
double learning_rate(const Config *config, int64_t step);
