/* The mean loss of a GPT over some windows of its data. */
#pragma once

#include "common/models/model.h"
#include "common/run/dataset.h"
#include "evaluator/progress.h"

/* Needs the instance's scoring pass. */
bool validate(Instance *model, Dataset *data, const Selection *windows, Pacer *pacer, double *loss,
              Error *error);
