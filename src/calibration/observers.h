/* Observes one tensor after another, and shares each large slab among the idle workers. Each share has an
 * observer of its own, and their summaries are added at the end. */
#pragma once

#include "base/arena.h"

#include <quantd/quantize.h>
#include <quantd/summary.h>

constexpr int QD_MAX_OBSERVERS = 16;

/* Start with the first two set and the rest zero. Close `scratch` when done. */
typedef struct {
    qd_executor *executor;
    qd_arena scratch; /* of the open tensor */
    qd_observation observation;
    size_t bytes, count;
    qd_observer *items[QD_MAX_OBSERVERS];
} qd_observers;

/* Also ends the last tensor's summary. */
qd_code qd_observers_open(qd_observers *observers, const qd_observation *observation, qd_error *error);
qd_code qd_observers_feed(qd_observers *observers, int64_t first, int64_t end, const void *input,
                          qd_error *error);
qd_code qd_observers_finish(qd_observers *observers, qd_summary *summary, qd_error *error);
