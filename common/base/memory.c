/* The part of process.h that needs the control groups' limits. */
#include "common/base/process.h"
#include "kernels/cpu/cgroup.h"
#include "kernels/cpu/cores.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

static uint64_t machine_bytes(const char *key) {
    uint64_t bytes = UINT64_MAX;
    char line[256];
    FILE *file = fopen("/proc/meminfo", "re");
    while (file && bytes == UINT64_MAX && fgets(line, sizeof line, file))
        if (strncmp(line, key, strlen(key)) == 0)
            bytes = strtoull(line + strlen(key), NULL, 10) * 1024;
    if (file) fclose(file);
    return bytes;
}

static uint64_t within_limits(uint64_t machine, uint64_t groups) {
    struct rlimit address_space = {.rlim_cur = RLIM_INFINITY};
    getrlimit(RLIMIT_AS, &address_space);
    const uint64_t limits[] = {machine, groups, address_space.rlim_cur};
    uint64_t lowest = UINT64_MAX - 1;
    for (size_t i = 0; i < LENGTH(limits); i++)
        if (limits[i] < lowest) lowest = limits[i];
    return lowest;
}

uint64_t memory_available(void) {
    return within_limits(machine_bytes("MemAvailable:"), cgroup_memory_left(""));
}

uint64_t memory_total(void) {
    return within_limits(machine_bytes("MemTotal:"), cgroup_memory_limit(""));
}

int processor_cores(void) {
    return cores_available("");
}
