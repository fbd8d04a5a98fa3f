#include "models/cache.h"

#include "models/compiled.h"

#include <search.h>
#include <stdlib.h>

typedef struct qd_cached_model {
    const char *id;
    qd_model *model;
    TAILQ_ENTRY(qd_cached_model) link;
} cached;

static int compare_ids(const void *left, const void *right) {
    return strcmp(((const cached *)left)->id, ((const cached *)right)->id);
}

void qd_cache_init(qd_cache *cache, size_t limit) {
    *cache = (qd_cache){.lock = PTHREAD_MUTEX_INITIALIZER, .limit = limit};
    TAILQ_INIT(&cache->by_use);
}

static void shrink(qd_cache *cache, size_t bytes) {
    for (cached *oldest = TAILQ_FIRST(&cache->by_use), *next; cache->usage.bytes > bytes; oldest = next) {
        next = TAILQ_NEXT(oldest, link);
        TAILQ_REMOVE(&cache->by_use, oldest, link);
        tdelete(oldest, &cache->by_id, compare_ids);
        cache->usage.bytes -= qd_model_bytes(oldest->model);
        qd_model_release(oldest->model);
        free(oldest);
    }
}

void qd_cache_close(qd_cache *cache) {
    shrink(cache, 0);
}

qd_cache_usage qd_cache_measure(qd_cache *cache) {
    pthread_mutex_lock(&cache->lock);
    const qd_cache_usage usage = cache->usage;
    pthread_mutex_unlock(&cache->lock);
    return usage;
}

qd_model *qd_cache_get(qd_cache *cache, const char *id) {
    pthread_mutex_lock(&cache->lock);
    cached *const *found = tfind(&(cached){.id = id}, &cache->by_id, compare_ids);
    qd_model *model = found ? (*found)->model : NULL;
    cache->usage.hits += model != NULL;
    cache->usage.misses += model == NULL;
    if (model) {
        qd_model_retain(model);
        TAILQ_REMOVE(&cache->by_use, *found, link);
        TAILQ_INSERT_TAIL(&cache->by_use, *found, link);
    }
    pthread_mutex_unlock(&cache->lock);
    return model;
}

void qd_cache_put(qd_cache *cache, qd_model *model) {
    cached *item = qd_model_bytes(model) <= cache->limit ? malloc(sizeof *item) : NULL;
    if (!item)
        return;
    *item = (cached){.id = model->id, .model = model};
    pthread_mutex_lock(&cache->lock);
    cached *const *filed = tsearch(item, &cache->by_id, compare_ids);
    if (filed && *filed == item) {
        qd_model_retain(model);
        TAILQ_INSERT_TAIL(&cache->by_use, item, link);
        cache->usage.bytes += qd_model_bytes(model);
        shrink(cache, cache->limit);
    } else {
        free(item);
    }
    pthread_mutex_unlock(&cache->lock);
}
