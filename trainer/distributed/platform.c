#include "trainer/distributed/platform.h"

#include "common/base/environment.h"
#include "common/base/hash.h"
#include "common/base/number.h"
#include "common/base/process.h"
#include "common/run/rank_environment.h"
#include "kernels/cpu/cpu.h"
#include "kernels/warning.h"

#include <stdlib.h>

#define ISA_VARIABLE "MILLRACE_CPU_ISA"

typedef struct {
    HostName host;
    Label text;
} Platform;

/* The rank for whose sake this one gave up its best instruction set, or -1. */
static int lowered_for = -1;

/* Sums that the NVLink switch makes do not repeat their bits. The other variable is added now,
 * since that may move the environment under a thread that reads it, and changing one does not. */
bool platform_prepare(Error *error) {
    return environment_unpack(error) &&
           ((setenv("NCCL_NVLS_ENABLE", "0", 0) == 0 && setenv(ISA_VARIABLE, "", 0) == 0) ||
            FAIL_MEMORY(error));
}

void platform_agree_on_isa(const Communicator *comm) {
    const char *wanted = ENVIRONMENT(ISA_VARIABLE);
    int count = 0, chosen = 0;
    for (; cpu_isa(count); count++)
        if (wanted && strcmp(cpu_isa(count), wanted) == 0) chosen = count;
    /* Every processor's list ends alike, so levels count from there. */
    const int level = count - 1 - chosen,
              least = comm->allreduce_min(COMM_CONTROL, level * comm->ranks + comm->rank),
              lowest = least / comm->ranks;
    if (!wanted && lowest < level && setenv(ISA_VARIABLE, cpu_isa(count - 1 - lowest), 1) == 0)
        lowered_for = least % comm->ranks;
}

/* Another compiler may round otherwise, so the version is not enough. */
static Label describe(const Device *device) {
    uint64_t build = 0;
    int64_t size;
    Error ignored;
    hash_file("/proc/self/exe", &build, &size, &ignored);
    return label_format("millrace " MILLRACE_VERSION " build %.8s, %s, %s%s%s",
                        label_hash(build).text, device->name, precision_name(device->precision),
                        *device->details ? ", " : "", device->details);
}

bool platform_compare(const Communicator *comm, Device *device, Error *error) {
    Platform first = {.host = host_name(), .text = describe(device)}, other = first;
    comm->broadcast(COMM_CONTROL, 0, &first, sizeof first);
    const int differs = comm->allreduce_min(
        COMM_CONTROL, strcmp(first.text.text, other.text.text) == 0 ? comm->ranks : comm->rank);
    if (differs < comm->ranks) {
        comm->broadcast(COMM_CONTROL, differs, &other, sizeof other);
        return FAIL(
            error, BAD_INPUT,
            "rank 0 on %s has (%s), and rank %d on %s has (%s), so their weights would drift "
            "apart; give all ranks the same devices, libraries and installation",
            first.host.text, first.text.text, differs, other.host.text, other.text.text);
    }
    if (lowered_for >= 0 && !device->is_gpu)
        warning_add(device->warning, "rank %d has only %s, so every rank uses that", lowered_for,
                    device->name);
    lowered_for = -1;
    return true;
}
