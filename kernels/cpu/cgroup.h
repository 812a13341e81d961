/* The limits of this process's control groups, of version 1 or 2. Slurm and systemd set them on a
 * group somewhere above the process's own, so the tightest of all its ancestors counts.
 * `root` goes before every path, and is "" except in tests. An unreadable file is no limit. */
#pragma once

#include <stdint.h>

/* The bytes that the groups may hold in all. UINT64_MAX where there is no limit. */
uint64_t cgroup_memory_limit(const char *root);

/* The bytes that the groups can still take, counting cache that the kernel would give up for
 * them. UINT64_MAX where there is no limit. */
uint64_t cgroup_memory_left(const char *root);

/* How many of so many threads the CPU quota keeps busy. */
int cgroup_threads(const char *root, int threads);
