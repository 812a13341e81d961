/* `one_step WORKLOAD OPTIMIZER` takes one training step at full size, for the emulator to count. */
#include "kernels/device.h"
#include "trainer/selftest/synthetic_run.h"

#include <stdio.h>

int main(int argc, char **argv) {
    const char *why = "name a workload and an optimizer";
    Device *device =
        argc == 3 ? device_open(&(DeviceRequest){.name = "cuda", .unchecked = true}, &why) : NULL;
    SyntheticRun run = {.steps = 1};
    Timing timing;
    Error error;
    bool ok = device && benchmark_named(argv[1], false, &run.benchmark, &error);
    if (ok) run.benchmark.optimizer = optimizer_named(argv[2]);
    ok = ok && synthetic_run_train(device, &run, &timing, &error);
    if (!ok) fprintf(stderr, "%s\n", device ? error.message : why);
    device_close(device);
    return !ok;
}
