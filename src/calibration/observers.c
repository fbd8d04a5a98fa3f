#include "calibration/observers.h"

#include "calibration/summaries.h"

/* elements, which take longer than waking a worker and adding a summary */
constexpr int SMALLEST_SHARE = 1 << 20;

typedef struct {
    const qd_observers *observers;
    int64_t first, end, share;
    const char *input;
} slab;

qd_code qd_observers_open(qd_observers *observers, const qd_observation *observation, qd_error *error) {
    qd_arena_close(&observers->scratch);
    observers->observation = *observation;
    observers->count = 0;
    return qd_observer_bytes(observation, &observers->bytes, error);
}

static void observe_share(void *argument, size_t part) {
    const slab *whole = argument;
    const int64_t offset = (int64_t)part * whole->share, first = whole->first + offset;
    qd_observe(whole->observers->items[part], first, QD_MIN(first + whole->share, whole->end),
               whole->input + qd_dtype_bytes(whole->observers->observation.dtype, offset));
}

qd_code qd_observers_feed(qd_observers *observers, int64_t first, int64_t end, const void *input,
                          qd_error *error) {
    const int64_t most = QD_MIN(observers->executor->threads, QD_MAX_OBSERVERS);
    const int64_t parts = QD_MAX(QD_MIN((end - first) / SMALLEST_SHARE, most), 1);
    while (observers->count < (size_t)parts) {
        void *memory = qd_alloc(&observers->scratch, observers->bytes);
        if (!memory)
            return qd_no_room(&observers->scratch, error);
        observers->items[observers->count++] = qd_observer_init(memory, &observers->observation);
    }
    slab whole = {observers, first, end, (end - first + parts - 1) / parts, input};
    if (parts == 1)
        observe_share(&whole, 0);
    else
        observers->executor->split(observers->executor, (size_t)parts, observe_share, &whole);
    return QD_OK;
}

qd_code qd_observers_finish(qd_observers *observers, qd_summary *summary, qd_error *error) {
    *summary = qd_observer_finish(observers->items[0]);
    for (size_t index = 1; index < observers->count; index++) {
        const qd_summary share = qd_observer_finish(observers->items[index]);
        QD_TRY(qd_summaries_add(summary, &share, &observers->scratch, summary, error));
    }
    return QD_OK;
}
