/* Finding a GPU and loading the CUDA back end. Merely linking cuBLASLt costs a process 150 MB, so
 * the back end is a library beside the programs, loaded only when a GPU is to be used. It is
 * never unloaded. The messages are static, so one thread opens GPUs at a time. */
#pragma once

#include "kernels/ops.h"

#include <limits.h>

typedef struct {
    const char *library; /* NULL for the one beside this program */
    int ordinal;
    Precision precision;
} CudaRequest;

typedef struct {
    char text[PATH_MAX + 32];
} FilePath;

/* A file in the folder of the running program. */
FilePath beside_program(const char *name);

/* Asks the driver alone. False where there is no driver or no GPU, and true where the driver is
 * there but fails, which the user should hear of. */
bool cuda_present(void);

/* These ask the driver too, and take no card. Without a driver they give 0 and false. */
int cuda_count(void);
/* Whether the card takes only one process at a time. */
bool cuda_exclusive(int ordinal);

/* Returns NULL with a static message in `why`. */
Device *cuda_load(const CudaRequest *request, const char **why);
