#include "models/cache.h"

#include "base/buffer.h"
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

static void drop(qd_cache *cache, cached *item) {
    TAILQ_REMOVE(&cache->by_use, item, link);
    tdelete(item, &cache->by_id, compare_ids);
    cache->usage.bytes -= qd_model_bytes(item->model);
    qd_model_release(item->model);
    free(item);
}

static void shrink(qd_cache *cache, size_t bytes) {
    for (cached *oldest = TAILQ_FIRST(&cache->by_use), *next; cache->usage.bytes > bytes; oldest = next) {
        next = TAILQ_NEXT(oldest, link);
        drop(cache, oldest);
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
    qd_model *model = found ? (*found)->model : nullptr;
    cache->usage.hits += model != nullptr;
    cache->usage.misses += model == nullptr;
    if (model) {
        qd_model_retain(model);
        TAILQ_REMOVE(&cache->by_use, *found, link);
        TAILQ_INSERT_TAIL(&cache->by_use, *found, link);
    }
    pthread_mutex_unlock(&cache->lock);
    return model;
}

bool qd_cache_has(qd_cache *cache, const char *id) {
    pthread_mutex_lock(&cache->lock);
    const bool found = tfind(&(cached){.id = id}, &cache->by_id, compare_ids);
    pthread_mutex_unlock(&cache->lock);
    return found;
}

void qd_cache_put(qd_cache *cache, qd_model *model, uint64_t age) {
    cached *item = qd_model_bytes(model) <= cache->limit ? malloc(sizeof *item) : nullptr;
    if (!item)
        return;
    *item = (cached){.id = model->id, .model = model};
    pthread_mutex_lock(&cache->lock);
    cached *const *filed = age == cache->age ? tsearch(item, &cache->by_id, compare_ids) : nullptr;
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

void qd_cache_forget(qd_cache *cache, const char *name) {
    const size_t length = strlen(name);
    pthread_mutex_lock(&cache->lock);
    cache->age++;
    for (cached *item = TAILQ_FIRST(&cache->by_use), *next; item; item = next) {
        next = TAILQ_NEXT(item, link);
        if (strncmp(item->id, name, length) == 0 && item->id[length] == '@')
            drop(cache, item);
    }
    pthread_mutex_unlock(&cache->lock);
}

qd_code qd_cache_list(qd_cache *cache, qd_arena *arena, qd_model ***models, size_t *count, qd_error *error) {
    qd_buffer list = {.arena = arena};
    pthread_mutex_lock(&cache->lock);
    cache->age++;
    for (cached *item = TAILQ_FIRST(&cache->by_use); item; item = TAILQ_NEXT(item, link)) {
        qd_model_retain(item->model);
        list.failed |= !qd_arena_defer(arena, qd_model_release, item->model);
        qd_buffer_add(&list, &item->model, sizeof(qd_model *));
    }
    pthread_mutex_unlock(&cache->lock);
    QD_TRY(qd_buffer_finish(&list, error));
    *models = (qd_model **)list.data;
    *count = list.size / sizeof(qd_model *);
    return QD_OK;
}
