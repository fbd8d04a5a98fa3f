/* Compiled models by id, the least recently used giving way to keep within a number of bytes.
 * An id never names another document, so nothing here goes stale. Any thread may call. */
#pragma once

#include "models/model.h"

#include <pthread.h>
#include <sys/queue.h>

typedef struct {
    size_t bytes;
    uint64_t hits, misses;
} qd_cache_usage;

typedef struct {
    pthread_mutex_t lock;
    size_t limit;
    qd_cache_usage usage;
    void *by_id;                          /* a tree of tsearch() */
    TAILQ_HEAD(, qd_cached_model) by_use; /* the oldest first */
} qd_cache;

void qd_cache_init(qd_cache *cache, size_t limit);
void qd_cache_close(qd_cache *cache);
qd_cache_usage qd_cache_measure(qd_cache *cache);

/* A reference for the caller to release, or NULL. */
qd_model *qd_cache_get(qd_cache *cache, const char *id);

/* Takes a reference of its own, unless the id is there already or the model alone is past the limit. */
void qd_cache_put(qd_cache *cache, qd_model *model);
