/* The static tables of cases: every operation, on sizes around the edges of vectors and tiles. */
#pragma once

#include "kernels/check/case_run.h"

/* What is compared with the reference back end, and how many there are. */
extern const Case check_cases[];
int check_count(void);

/* What the start-up check runs for the fast kernel of a PLAIN_ bit; ended by {0}. */
const Case *startup_cases(unsigned kernel);
