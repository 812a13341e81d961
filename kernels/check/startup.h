/* The start-up check: each of a GPU's fast kernels against the plainer one below it.
 *
 * A kernel that faults corrupts its process's context, and one that hangs never returns. So the
 * check runs in a child process, before this one opens the GPU. When a kernel fails in any way, the
 * child is ended, and a new one goes on without that kernel. */
#pragma once

#include "kernels/cuda/load.h"

typedef struct {
    unsigned plain; /* the kernels that failed, and those that were not to be used anyway */
    char warning[WARNING_SIZE];
} StartupVerdict;

/* Tests the kernels that the verdict has not ruled out, and adds those that fail. Fails, with a
 * static message, where the check itself cannot be made. */
bool startup_check(const CudaRequest *request, StartupVerdict *verdict, const char **why);

/* The child is this program, beside the parent's, with this first argument. */
#define STARTUP_PROGRAM "millrace-selftest"
#define STARTUP_COMMAND "start-up-check"

/* The child's main. After the command come ORDINAL PRECISION PLAIN FIRST [LIBRARY], where FIRST
 * indexes fast_kernels. */
int startup_child_main(int argc, char **argv);

/* What the child writes to this descriptor, before each case and at its end. */
enum { STARTUP_DESCRIPTOR = 3 };

typedef struct {
    enum {
        STARTUP_OPENING,
        STARTUP_TRYING,
        STARTUP_WRONG,
        STARTUP_FAULTED,
        STARTUP_UNUSABLE,
        STARTUP_PASSED
    } state;
    int kernel; /* that it is trying, or that failed */
    char text[256];
} StartupReport;
