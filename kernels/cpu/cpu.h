/* The CPU back end. Its operations are in vector/, which is compiled once per instruction set. A
 * device owns a pool of threads, and each call returns when its work is done. */
#pragma once

#include "kernels/ops.h"

/* Takes the fields of a DeviceRequest. Returns NULL with a static message in `why`. */
Device *cpu_open(const char *isa, int threads, int processes, const char **why);

/* The name of the index-th instruction set that this processor runs, best first, or NULL. */
const char *cpu_isa(int index);
