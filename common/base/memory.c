/* The part of process.h that needs the control groups' limits. */
#include "common/base/process.h"
#include "kernels/cpu/cgroup.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

static uint64_t machine_available(void) {
    static const char key[] = "MemAvailable:";
    uint64_t bytes = UINT64_MAX;
    char line[256];
    FILE *file = fopen("/proc/meminfo", "re");
    while (file && bytes == UINT64_MAX && fgets(line, sizeof line, file))
        if (strncmp(line, key, strlen(key)) == 0)
            bytes = strtoull(line + strlen(key), NULL, 10) * 1024;
    if (file) fclose(file);
    return bytes;
}

uint64_t memory_available(void) {
    struct rlimit address_space = {.rlim_cur = RLIM_INFINITY};
    getrlimit(RLIMIT_AS, &address_space);
    const uint64_t limits[] = {machine_available(), cgroup_memory_left(""), address_space.rlim_cur};
    uint64_t lowest = UINT64_MAX - 1;
    for (size_t i = 0; i < LENGTH(limits); i++)
        if (limits[i] < lowest) lowest = limits[i];
    return lowest;
}
