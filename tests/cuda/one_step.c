/* `one_step WORKLOAD` takes one training step at full size, for the emulator to count. */
#include "kernels/device.h"
#include "trainer/selftest/synthetic_run.h"

#include <stdio.h>

int main(int argc, char **argv) {
    const char *why = "name a workload";
    Device *device =
        argc == 2 ? device_open(&(DeviceRequest){.name = "cuda", .unchecked = true}, &why) : NULL;
    SyntheticRun run = {.steps = 1};
    Timing timing;
    Error error;
    const bool ok = device && benchmark_named(argv[1], false, &run.benchmark, &error) &&
                    synthetic_run_train(device, &run, &timing, &error);
    if (!ok) fprintf(stderr, "%s\n", device ? error.message : why);
    device_close(device);
    return !ok;
}
