/* Settings that a run stored, once the run or its whole project has been moved or copied. */
#pragma once

#include "common/base/path.h"
#include "common/config/config.h"

/* The run that a folder is, or holds a model of. False where there is none. */
bool run_around(const char *folder, Path *run);

/* Makes run.dir `run`. A path that lay in what moved with the run follows, if it is found there. */
bool config_relocate(Config *config, const char *run, Error *error);
