/* What this process may use of the machine, and the defaults that follow from it. A container's or a systemd
 * unit's limits count, under either version of cgroups; libuv reads version 2 only from 1.45 on. */
#pragma once

#include <stddef.h>

/* The lowest limits of the process's cgroups and their ancestors, or infinity. */
typedef struct {
    double processors, bytes;
} qd_cgroup_limits;

/* `membership` is a file like /proc/self/cgroup, and `mount` a folder like /sys/fs/cgroup. */
qd_cgroup_limits qd_read_cgroup_limits(const char *membership, const char *mount);

int qd_default_workers();
size_t qd_default_budget();
size_t qd_default_model_cache();
