/* The start-up check's child process, which runs the kernels. */
#include "kernels/check/check.h"
#include "kernels/check/startup.h"
#include "kernels/plain.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

static void report(StartupReport progress, const char *text) {
    snprintf(progress.text, sizeof progress.text, "%s", text);
    if (write(STARTUP_DESCRIPTOR, &progress, sizeof progress) != sizeof progress) _exit(1);
}

/* Ends the process at a failure, since closing a faulted device may never return. */
static void check_kernel(Device *device, int index) {
    const unsigned bit = fast_kernels[index].bit;
    for (const Case *c = startup_cases(bit); c->run; c++) {
        report((StartupReport){.state = STARTUP_TRYING, .kernel = index}, c->name);
        const CheckResult result = check_against_plain(device, c, bit);
        if (result.passed) continue;
        report((StartupReport){.state = result.baseline_faulted ? STARTUP_UNUSABLE
                                        : result.faulted        ? STARTUP_FAULTED
                                                                : STARTUP_WRONG,
                               .kernel = index},
               result.text);
        _exit(1);
    }
}

int startup_child_main(int argc, char **argv) {
    if (argc < 6) return 2;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    const CudaRequest request = {.library = argc > 6 ? argv[6] : NULL,
                                 .ordinal = (int)strtol(argv[2], NULL, 10),
                                 .precision = precision_named(argv[3])};
    const char *why = "";
    Device *device = cuda_load(&request, &why);
    if (!device) {
        report((StartupReport){.state = STARTUP_UNUSABLE}, why);
        return 1;
    }
    unsigned allowed = device->fast & ~device->plain & ~(unsigned)strtoul(argv[4], NULL, 10);
    if (!(allowed & PLAIN_ATTENTION)) allowed &= ~(unsigned)PLAIN_WGMMA;

    /* A kernel is tested beside only those that have passed, so that a failure is its own. */
    const long first = strtol(argv[5], NULL, 10);
    device->plain = device->fast;
    for (int i = 0; i < FAST_KERNELS; i++) {
        if (!(allowed & fast_kernels[i].bit)) continue;
        device->plain &= ~fast_kernels[i].bit;
        if (i >= first) check_kernel(device, i);
    }
    report((StartupReport){.state = STARTUP_PASSED}, "");
    device->ops->close(device);
    return 0;
}
