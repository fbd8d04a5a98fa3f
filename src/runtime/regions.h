/* Memory that clients on this machine share with the daemon. A region is a memfd that can no longer shrink or
 * lose a page, so using it neither faults nor is charged to the daemon. Its client may change the bytes at
 * any time: they are fit to be a tensor's elements and nothing else. Any thread may call. */
#pragma once

#include "base/arena.h"
#include "runtime/workers.h"

/* The process at the other end of a Unix socket. A pid is 0 if it lies in another container. */
typedef struct {
    bool is_known;
    pid_t pid;
    uid_t uid;
} qd_peer;

/* Start with QD_REGIONS_INIT. */
typedef struct qd_regions {
    pthread_mutex_t lock;
    void *by_id;         /* a tree of tsearch() */
    size_t bytes;        /* that are mapped */
    qd_workers *workers; /* they unmap, which is slow; null once they have stopped */
} qd_regions;

#define QD_REGIONS_INIT(pool) ((qd_regions){.lock = PTHREAD_MUTEX_INITIALIZER, .workers = (pool)})

typedef struct qd_region qd_region;

/* Checks, seals and maps the file, which the caller closes. Takes time in proportion to its size. */
qd_code qd_region_add(qd_regions *regions, int file, qd_peer owner, qd_region **region, qd_error *error);

/* A secret. */
const char *qd_region_id(const qd_region *region);

/* Requests that use the region already may finish. */
void qd_region_remove(qd_region *region);

/* Finds bytes in one of the user's regions, and keeps them mapped until the arena closes. */
qd_code qd_regions_use(qd_regions *regions, qd_peer user, const char *id, int64_t offset, int64_t size,
                       qd_arena *arena, void **bytes, qd_error *error);

size_t qd_regions_bytes(qd_regions *regions);
