/* The names in a run folder that are the run's. It may hold the user's files too, under others. */
#pragma once

#include "common/base/error.h"

/* A list of those that go with a run when it is set aside. */
extern const char run_file_names[];

/* Neither a run nor --fresh may take over files that merely have our names. */
bool check_run_dir_files(const char *run, Error *error);
