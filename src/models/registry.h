/* Models by name: the durable store, and a cache of compiled versions. Any thread may call. */
#pragma once

#include "models/cache.h"
#include "store/store.h"

typedef struct qd_registry qd_registry;

/* The registry is the store's observer. */
qd_code qd_registry_open(qd_store_settings settings, size_t cache_bytes, qd_registry **registry,
                         qd_error *error);
void qd_registry_close(qd_registry *registry);

/* For what needs no compiled model: lists, labels and deletes. */
qd_store *qd_registry_store(const qd_registry *registry);

qd_cache_usage qd_registry_cache_usage(qd_registry *registry);

qd_code qd_check_model_name(const char *name, qd_error *error);
qd_code qd_check_label(const char *label, qd_error *error);

/* `reference` is NAME, NAME@3 or NAME@label. The model stays valid until the arena closes. */
qd_code qd_registry_get(qd_registry *registry, const char *reference, qd_arena *arena, const qd_model **model,
                        qd_error *error);

/* Whether qd_registry_get would now do without the store. */
bool qd_registry_has_at_hand(qd_registry *registry, const char *reference);

/* Compiles the version that is to follow `latest`, which is null only if the write `creates`. */
typedef qd_code qd_edit(const qd_model *latest, const void *argument, qd_arena *arena, qd_model **next,
                        qd_error *error);

typedef struct {
    const char *name, *author;
    const int64_t *if_version; /* or null */
    bool creates;              /* the model need not exist */
    qd_edit *edit;
    const void *argument;
} qd_write;

/* Stores the edit's result as a new version, unless it equals the latest, and gives the latest either way.
 * When another write gets in between, the edit runs again on top of that one, so neither is lost. */
qd_code qd_registry_write(qd_registry *registry, const qd_write *write, qd_arena *arena,
                          const qd_model **model, qd_error *error);
