#include "kernels/cpu/cores.h"

#include "kernels/cpu/cgroup.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

/* Reads up to two leading numbers of a small file; a missing one is 0. */
static void read_numbers(const char *path, long numbers[2]) {
    char line[64] = "", *rest = line;
    FILE *file = fopen(path, "re");
    if (file) {
        if (!fgets(line, sizeof line, file)) line[0] = '\0';
        fclose(file);
    }
    numbers[0] = strtol(line, &rest, 10);
    numbers[1] = strtol(rest, NULL, 10);
}

static int physical_cores(void) {
    cpu_set_t allowed, cores;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 1;
    CPU_ZERO(&cores);
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed)) continue;
        char path[96];
        long siblings[2];
        snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%zu/topology/thread_siblings_list",
                 cpu);
        read_numbers(path, siblings);
        /* The lowest sibling stands for the core. */
        CPU_SET(siblings[1] != 0 ? (size_t)siblings[0] : cpu, &cores);
    }
    return CPU_COUNT(&cores);
}

int cores_available(void) {
    return cgroup_threads("", physical_cores());
}
