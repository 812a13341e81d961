/* Limits, from made-up /proc and /sys trees. */
#include "common/base/files.h"
#include "kernels/cpu/cgroup.h"
#include "kernels/cpu/cores.h"
#include "tests/unit/unit.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

static Path root;

static int make_root(void **state) {
    (void)state;
    root = path_join(path_temporary(), "millrace-cgroups-XXXXXX");
    return mkdtemp(root.text) ? 0 : -1;
}

static int remove_root(void **state) {
    (void)state;
    tree_remove(root.text);
    return 0;
}

static void put(const char *name, const char *content) {
    const Path path = path_join(root.text, name);
    Error error;
    assert_true(folder_create(path_parent(path.text).text, &error));
    assert_true(file_replace(path.text, bytes_of(content), &error));
}

static void assert_limits(uint64_t memory, int threads) {
    assert_int_equal(cgroup_memory_left(root.text), memory);
    assert_int_equal(cgroup_threads(root.text, 64), threads);
}

#define JOB "sys/fs/cgroup/system.slice/slurmstepd.scope/job_7"

TEST(version_2_takes_the_tightest_ancestor_less_what_it_holds) {
    assert_limits(UINT64_MAX, 64);
    put("proc/self/cgroup", "0::/system.slice/slurmstepd.scope/job_7/step_0/task_0\n");
    put("proc/self/mountinfo",
        "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
        "30 22 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
    put(JOB "/step_0/task_0/memory.max", "max\n");
    put(JOB "/step_0/task_0/memory.current", "100\n");
    put(JOB "/step_0/task_0/cpu.max", "max 100000\n");
    put(JOB "0/memory.max", "1\n");
    assert_limits(UINT64_MAX, 64);
    assert_int_equal(cgroup_memory_limit(root.text), UINT64_MAX);

    put(JOB "/memory.max", "8000\n");
    put(JOB "/cpu.max", "250000 100000\n");
    assert_limits(8000, 3);
    assert_int_equal(cgroup_threads(root.text, 2), 2);

    put(JOB "/memory.current", "5000\n");
    put(JOB "/memory.stat", "anon 1000\nfile 3900\nshmem 900\ninactive_file 2000\n"
                            "active_file 1000\nslab_reclaimable 50\n");
    assert_limits(6050, 3);
    assert_int_equal(cgroup_memory_limit(root.text), 8000);

    put(JOB "/step_0/memory.high", "4000\n");
    put(JOB "/step_0/cpu.max", "5000 100000\n");
    assert_limits(4000, 1);

    put(JOB "/step_0/memory.current", "4100\n");
    assert_limits(0, 1);
    assert_int_equal(cgroup_memory_limit(root.text), 4000);
}

TEST(version_1_has_a_hierarchy_for_each_controller) {
    put("proc/self/cgroup",
        "5:cpuset:/other\n4:memory:/slurm/job_7/step_0\n2:cpuacct,cpu:/user/a:b\n0::/\n");
    put("proc/self/mountinfo", "31 30 0:27 / /cg/set rw - cgroup cgroup rw,cpuset\n"
                               "32 30 0:28 / /cg/time rw - cgroup cgroup rw,cpuacct,cpu\n"
                               "33 30 0:29 / /cg/memory rw - cgroup cgroup rw,memory\n"
                               "34 30 0:30 / /cg/unified rw - cgroup2 cgroup2 rw\n");
    put("cg/memory/memory.limit_in_bytes", "9223372036854771712\n");
    put("cg/memory/memory.usage_in_bytes", "70000\n");
    put("cg/time/cpu.cfs_quota_us", "-1\n");
    put("cg/time/cpu.cfs_period_us", "100000\n");
    assert_limits(UINT64_MAX, 64);
    assert_int_equal(cgroup_memory_limit(root.text), UINT64_MAX);

    put("cg/memory/slurm/job_7/memory.limit_in_bytes", "8000\n");
    put("cg/memory/slurm/job_7/memory.usage_in_bytes", "5000\n");
    put("cg/memory/slurm/job_7/memory.stat",
        "inactive_file 1\ntotal_inactive_file 2000\ntotal_active_file 500\n");
    put("cg/time/user/a:b/cpu.cfs_quota_us", "200000\n");
    put("cg/time/user/a:b/cpu.cfs_period_us", "50000\n");
    assert_limits(5500, 4);
    assert_int_equal(cgroup_memory_limit(root.text), 8000);

    put("cg/memory/slurm/job_7/step_0/memory.stat", "hierarchical_memory_limit 3000\n");
    assert_limits(3000, 4);
    assert_int_equal(cgroup_memory_limit(root.text), 3000);
}

TEST(a_container_sees_its_group_at_the_top_of_the_mount) {
    put("proc/self/cgroup", "0::/pods/a\\x2db/inner\n");
    put("proc/self/mountinfo", "30 22 0:26 /pods/a\\134x2db /c\\040g ro - cgroup2 cgroup2 rw\n"
                               "31 22 0:26 /pods/a /sibling ro - cgroup2 cgroup2 rw\n");
    put("sibling/memory.max", "1\n");
    put("memory.max", "2\n");
    put("c g/memory.max", "9000\n");
    put("c g/inner/cpu.max", "200000 100000\n");
    assert_limits(9000, 2);

    put("proc/self/cgroup", "0::/\n");
    put("proc/self/mountinfo", "30 22 0:26 / /c\\040g ro - cgroup2 cgroup2 rw\n");
    assert_limits(9000, 64);
}

TEST(hardware_threads_of_one_core_count_once_however_they_are_numbered) {
    cpu_set_t allowed;
    assert_int_equal(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    assert_int_equal(cores_available(root.text), CPU_COUNT(&allowed));
    const char *const lists[] = {"0-1\n", "0,32\n"};
    for (size_t i = 0; i < LENGTH(lists); i++) {
        for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
            char name[96];
            snprintf(name, sizeof name,
                     "sys/devices/system/cpu/cpu%zu/topology/thread_siblings_list", cpu);
            if (CPU_ISSET(cpu, &allowed)) put(name, lists[i]);
        }
        assert_int_equal(cores_available(root.text), 1);
    }
}

/* A cpuset, which is how Slurm gives out cores, shows as the affinity of each of its processes. */
TEST(only_the_cores_that_the_process_may_run_on_count) {
    cpu_set_t allowed, one;
    assert_int_equal(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    const int cores = cores_available(root.text);
    assert_int_equal(sched_setaffinity(0, sizeof allowed, &allowed), 0);
    assert_int_equal(cores, 1);
}

#define IN_ROOT(test) cmocka_unit_test_setup_teardown(test, make_root, remove_root)

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_ROOT(version_2_takes_the_tightest_ancestor_less_what_it_holds),
        IN_ROOT(version_1_has_a_hierarchy_for_each_controller),
        IN_ROOT(a_container_sees_its_group_at_the_top_of_the_mount),
        IN_ROOT(hardware_threads_of_one_core_count_once_however_they_are_numbered),
        IN_ROOT(only_the_cores_that_the_process_may_run_on_count),
    };
    return cmocka_run_group_tests_name("cgroups", tests, NULL, NULL);
}
