/* The CPU back end's default thread count. It reads sysfs itself, and not through hwloc, because
 * `make selftest` must build with no library. Without sysfs, every hardware thread counts. */
#pragma once

/* The physical cores of this process's affinity mask, capped by its control groups' CPU quota. A
 * second hardware thread adds nothing to a saturated FMA unit. `root` is as in cgroup.h. */
int cores_available(const char *root);
