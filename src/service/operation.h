/* What an operation is given and what it fills in. An operation knows nothing of HTTP or of formats. */
#pragma once

#include "base/arena.h"

#include <quantd/quantize.h>

/* What all calls share. It outlives them. */
typedef struct {
    struct qd_registry *registry; /* NULL where there is no data directory */
    qd_executor *executor;
    qd_heap *heap;
    size_t memory_budget;
    const char *spool_directory; /* holds large replies until they are sent */
} qd_service;

typedef struct {
    const qd_service *service;
    qd_arena arena; /* lives until the reply has been sent */
    qd_error error;
} qd_context;

/* `request` and `reply` are the messages that the operation's row names; the reply starts out empty. */
typedef qd_code qd_handler(qd_context *context, const void *request, void *reply);
