/* Models by name: the durable store, and a cache of compiled versions. Any thread may call. */
#pragma once

#include "models/model.h"

typedef struct qd_registry qd_registry;

/* Creates the directory if need be, and locks it until the registry is closed. */
qd_code qd_registry_open(const char *data_dir, size_t cache_bytes, qd_registry **registry, qd_error *error);
void qd_registry_close(qd_registry *registry);

/* `reference` is NAME, NAME@3 or NAME@label. The model stays valid until the arena closes. */
qd_code qd_registry_get(qd_registry *registry, const char *reference, qd_arena *arena, const qd_model **model,
                        qd_error *error);
