#include "kernels/cpu/cgroup.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define UNLIMITED UINT64_MAX

/* What one group's folder allows. */
typedef uint64_t Limit(const char *group);

static uint64_t min_u64(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path ? fopen(path, "re")
                                                                                 : NULL;
}

/* A file's first word, or the one after `key`. "max" and -1 are no numbers. */
static uint64_t read_number(const char *group, const char *name, const char *key,
                            uint64_t otherwise) {
    FILE *file = open_in(group, name);
    if (!file) return otherwise;
    char word[64];
    bool next = !key, found = false;
    while (!found && fscanf(file, "%63s", word) == 1) {
        found = next;
        next = key && (!*key || strcmp(word, key) == 0);
    }
    fclose(file);
    return found && *word >= '0' && *word <= '9' ? strtoull(word, NULL, 10) : otherwise;
}

static uint64_t statistic(const char *group, const char *key) {
    return read_number(group, "memory.stat", key, 0);
}

static uint64_t left_of(uint64_t limit, uint64_t used, uint64_t reclaimable) {
    if (limit == UNLIMITED) return UNLIMITED;
    return limit - min_u64(limit, used - min_u64(used, reclaimable));
}

/* Past memory.high a group is throttled until it hardly runs. */
static uint64_t memory_limit_v2(const char *group) {
    return min_u64(read_number(group, "memory.max", NULL, UNLIMITED),
                   read_number(group, "memory.high", NULL, UNLIMITED));
}

static uint64_t memory_left_v2(const char *group) {
    return left_of(memory_limit_v2(group), read_number(group, "memory.current", NULL, 0),
                   statistic(group, "active_file") + statistic(group, "inactive_file") +
                       statistic(group, "slab_reclaimable"));
}

/* The hierarchical limit includes ancestors that a container cannot see. */
static uint64_t memory_limit_v1(const char *group) {
    const uint64_t limit =
        min_u64(read_number(group, "memory.limit_in_bytes", NULL, UNLIMITED),
                read_number(group, "memory.stat", "hierarchical_memory_limit", UNLIMITED));
    /* Version 1 writes "no limit" as nearly 2^63. */
    return limit < UINT64_C(1) << 62 ? limit : UNLIMITED;
}

static uint64_t memory_left_v1(const char *group) {
    return left_of(memory_limit_v1(group), read_number(group, "memory.usage_in_bytes", NULL, 0),
                   statistic(group, "total_active_file") + statistic(group, "total_inactive_file"));
}

static uint64_t processors(uint64_t quota, uint64_t period) {
    return quota > 0 && period > 0 ? (quota - 1) / period + 1 : UNLIMITED;
}

/* The empty key matches any word, and so gives the second. */
static uint64_t processors_v2(const char *group) {
    return processors(read_number(group, "cpu.max", NULL, 0), read_number(group, "cpu.max", "", 0));
}

static uint64_t processors_v1(const char *group) {
    return processors(read_number(group, "cpu.cfs_quota_us", NULL, 0),
                      read_number(group, "cpu.cfs_period_us", NULL, 0));
}

/* Whether a list with commas has the word. An empty list has the empty word. */
static bool list_contains(char *list, const char *word) {
    for (const char *item; (item = strsep(&list, ","));)
        if (strcmp(item, word) == 0) return true;
    return false;
}

/* Lines of /proc/self/cgroup are ID:CONTROLLERS:PATH. The caller frees the path. */
static char *own_group(const char *root, const char *controller) {
    FILE *file = open_in(root, "proc/self/cgroup");
    char *line = NULL, *path = NULL;
    for (size_t room = 0; file && !path && getline(&line, &room, file) > 0;) {
        char *rest = line;
        strsep(&rest, ":");
        if (list_contains(strsep(&rest, ":"), controller) && rest)
            path = strndup(rest, strcspn(rest, "\n"));
    }
    free(line);
    if (file) fclose(file);
    return path;
}

/* Takes a field of mountinfo, which writes spaces and backslashes as three octal digits. */
static char *next_field(char **rest) {
    char *field = strsep(rest, " \n"), *to = field;
    if (!field) return NULL;
    for (const char *from = field; *from; to++) {
        *to = *from++;
        if (*to != '\\' || strspn(from, "01234567") < 3) continue;
        *to = (char)((from[0] - '0') * 64 + (from[1] - '0') * 8 + (from[2] - '0'));
        from += 3;
    }
    *to = '\0';
    return field;
}

/* From the process's own group up to the top of what one line of mountinfo shows. */
static uint64_t limit_in_mount(const char *root, char *line, const char *controller,
                               const char *own, Limit *limit) {
    char *tail = strstr(line, " - ");
    if (!tail) return UNLIMITED;
    *tail = '\0';
    tail += strlen(" - ");
    for (int i = 0; i < 3; i++) next_field(&line);
    const char *top = next_field(&line), *point = next_field(&line), *type = next_field(&tail);
    next_field(&tail);
    if (!top || !point || !type || strcmp(type, *controller ? "cgroup" : "cgroup2") != 0 ||
        (*controller && !list_contains(next_field(&tail), controller)))
        return UNLIMITED;
    const size_t above = strcmp(top, "/") == 0 ? 0 : strlen(top);
    char group[PATH_MAX];
    if (strncmp(own, top, above) != 0 || (own[above] && own[above] != '/') ||
        snprintf(group, sizeof group, "%s%s%s", root, point, own + above) >= (int)sizeof group)
        return UNLIMITED;
    uint64_t result = limit(group);
    for (char *slash; (slash = strrchr(group + strlen(root) + strlen(point), '/'));) {
        *slash = '\0';
        result = min_u64(result, limit(group));
    }
    return result;
}

/* Version 2 has one hierarchy, whose controller is "". */
static uint64_t limit_in_hierarchy(const char *root, const char *controller, Limit *limit) {
    char *own = own_group(root, controller), *line = NULL;
    FILE *mounts = own ? open_in(root, "proc/self/mountinfo") : NULL;
    uint64_t result = UNLIMITED;
    for (size_t room = 0; mounts && getline(&line, &room, mounts) > 0;)
        result = min_u64(result, limit_in_mount(root, line, controller, own, limit));
    if (mounts) fclose(mounts);
    free(line);
    free(own);
    return result;
}

uint64_t cgroup_memory_limit(const char *root) {
    return min_u64(limit_in_hierarchy(root, "", memory_limit_v2),
                   limit_in_hierarchy(root, "memory", memory_limit_v1));
}

uint64_t cgroup_memory_left(const char *root) {
    return min_u64(limit_in_hierarchy(root, "", memory_left_v2),
                   limit_in_hierarchy(root, "memory", memory_left_v1));
}

int cgroup_threads(const char *root, int threads) {
    return (int)min_u64((uint64_t)threads, min_u64(limit_in_hierarchy(root, "", processors_v2),
                                                   limit_in_hierarchy(root, "cpu", processors_v1)));
}
