#pragma once

#include "common/base/error.h"
#include "kernels/ops.h"

/* Times GPT-2 124M, and prints its tokens/s, memory and, for a known card, MFU. */
bool report_speed(Device *device, Error *error);
