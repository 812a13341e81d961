#include "trainer/platform.h"

#include "kernels/plain.h"
#include "kernels/warning.h"

typedef struct {
    char text[sizeof((Progress *)0)->platform];
} Platform;

static Platform platform_of(const Device *device, unsigned plain) {
    Platform platform;
    snprintf(platform.text, sizeof platform.text, "millrace " MILLRACE_VERSION ", %s, %s%s",
             device->name, precision_name(device->precision), plain_label(plain).text);
    return platform;
}

void platform_keep_kernels(Worker *worker, const Progress *progress) {
    Device *device = worker->device;
    const unsigned recorded = plain_labelled(progress->platform), kept = recorded & ~device->plain;
    if (!kept || plain_setting() ||
        strcmp(platform_of(device, recorded).text, progress->platform) != 0)
        return;
    device->plain |= kept;
    warning_add(
        device->warning,
        "the run goes on with the slower kernels of its checkpoint (%s); MILLRACE_CUDA_PLAIN=none "
        "takes the fast ones, and changes the last bits",
        plain_label(kept).text + strlen(", "));
}

void platform_record(const Role *role, const Worker *worker, Progress *progress) {
    const Platform platform = platform_of(worker->device, worker->device->plain);
    if (*progress->platform && strcmp(platform.text, progress->platform) != 0)
        metrics_say(role->metrics, progress->step,
                    "warning: the checkpoint was made with %s; with %s the weights will differ in "
                    "their last bits",
                    progress->platform, platform.text);
    memcpy(progress->platform, platform.text, sizeof platform.text);
}
