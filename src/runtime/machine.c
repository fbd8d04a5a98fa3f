#include "runtime/machine.h"

#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

#define MIB 1048576.0

/* The file's first number, divided by its second if it has two. "max", -1 and no file all mean no limit. */
static double read_limit(const char *folder, const char *name) {
    char path[PATH_MAX + NAME_MAX], line[64] = "", *rest;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return INFINITY;
    const double first = strtod(fgets(line, sizeof line, file) ? line : "", &rest);
    const double second = strtod(rest, nullptr);
    fclose(file);
    return first <= 0 ? INFINITY : second > 0 ? first / second : first;
}

/* fmin() passes over the NaN that two absent files make. */
static void apply_folder(const char *folder, qd_cgroup_limits *limits) {
    const double quota = read_limit(folder, "cpu.cfs_quota_us") / read_limit(folder, "cpu.cfs_period_us");
    limits->processors = fmin(limits->processors, fmin(quota, read_limit(folder, "cpu.max")));
    limits->bytes = fmin(limits->bytes, read_limit(folder, "memory.limit_in_bytes"));
    limits->bytes = fmin(limits->bytes, read_limit(folder, "memory.max"));
    limits->bytes = fmin(limits->bytes, read_limit(folder, "memory.high"));
}

qd_cgroup_limits qd_read_cgroup_limits(const char *membership, const char *mount) {
    qd_cgroup_limits limits = {INFINITY, INFINITY};
    FILE *file = fopen(membership, "re");
    if (!file)
        return limits;
    /* A line is "4:cpu,cpuacct:/a/b", or in version 2 "0::/a/b". */
    for (char line[PATH_MAX], folder[PATH_MAX]; fgets(line, sizeof line, file);) {
        char *path = line;
        strsep(&path, ":");
        const char *controllers = strsep(&path, ":");
        if (!path)
            continue;
        path[strcspn(path, "\n")] = '\0';
        for (char *end = strchr(path, '\0'); end; end = strrchr(path, '/')) {
            *end = '\0';
            snprintf(folder, sizeof folder, "%s/%s%s", mount, controllers, path);
            apply_folder(folder, &limits);
        }
    }
    fclose(file);
    return limits;
}

static qd_cgroup_limits own;

static void read_own() {
    own = qd_read_cgroup_limits("/proc/self/cgroup", "/sys/fs/cgroup");
}

/* That opens a hundred files or so, and each default would do it again. */
static qd_cgroup_limits own_limits() {
    static uv_once_t once = UV_ONCE_INIT;
    uv_once(&once, read_own);
    return own;
}

static double memory_share(double share, double most) {
    return fmin(fmin(own_limits().bytes, (double)uv_get_total_memory()) * share, most);
}

int qd_default_workers() {
    cpu_set_t allowed;
    const int processors =
        sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : CPU_SETSIZE;
    return (int)fmin(processors, ceil(own_limits().processors));
}

/* Half of a small machine, so that it still takes large messages, and a quarter of a large one. */
size_t qd_default_budget() {
    return (size_t)fmax(memory_share(0.5, 256 * MIB), memory_share(0.25, 8192 * MIB));
}

size_t qd_default_model_cache() {
    return (size_t)memory_share(0.125, 256 * MIB);
}
