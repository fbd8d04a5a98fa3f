/* Compiled models by id, the least recently used giving way to keep within a number of bytes.
 * An id never names another document, so an entry is right until its model is deleted. Any thread may call.
 */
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
    _Atomic uint64_t age; /* grows whenever what was read from the store earlier may be out of date */
    void *by_id;          /* a tree of tsearch() */
    TAILQ_HEAD(, qd_cached_model) by_use; /* the oldest first */
} qd_cache;

void qd_cache_init(qd_cache *cache, size_t limit);
void qd_cache_close(qd_cache *cache);
qd_cache_usage qd_cache_measure(qd_cache *cache);

/* A reference for the caller to release, or null. */
qd_model *qd_cache_get(qd_cache *cache, const char *id);

/* Whether it is there. This does not count as a use. */
bool qd_cache_has(qd_cache *cache, const char *id);

/* Takes a reference of its own, unless the id is there already or the model alone is past the limit.
 * `age` is the cache's from before the store was asked, so that a delete in between is not undone. */
void qd_cache_put(qd_cache *cache, qd_model *model, uint64_t age);

/* Drops every version of a model. */
void qd_cache_forget(qd_cache *cache, const char *name);

/* All the models, which stay valid until the arena closes. Puts that are under way will have no effect. */
qd_code qd_cache_list(qd_cache *cache, qd_arena *arena, qd_model ***models, size_t *count, qd_error *error);
