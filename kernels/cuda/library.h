/* The one symbol of libmillrace-cuda.so. */
#pragma once

#include "kernels/ops.h"

/* `build` is the caller's MILLRACE_VERSION. Returns NULL with a static message in `why`. */
typedef Device *CudaOpen(const char *build, int ordinal, Precision precision, const char **why);

#ifdef __cplusplus
extern "C" __attribute__((visibility("default"))) CudaOpen millrace_cuda_open;
#endif
