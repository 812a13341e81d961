#include "kernels/cpu/cores.h"

#include "kernels/cpu/cgroup.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

/* The lowest hardware thread of a core stands for it. Its list reads like "0-1" or "0,32". */
static size_t core_of(const char *root, size_t cpu) {
    char path[PATH_MAX], list[64];
    snprintf(path, sizeof path, "%s/sys/devices/system/cpu/cpu%zu/topology/thread_siblings_list",
             root, cpu);
    FILE *file = fopen(path, "re");
    const size_t core = file && fgets(list, sizeof list, file) ? strtoul(list, NULL, 10) : cpu;
    if (file) fclose(file);
    return core;
}

int cores_available(const char *root) {
    cpu_set_t allowed, cores;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 1;
    CPU_ZERO(&cores);
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed)) CPU_SET(core_of(root, cpu), &cores);
    return cgroup_threads(root, CPU_COUNT(&cores));
}
