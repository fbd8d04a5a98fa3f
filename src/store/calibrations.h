/* Durable state: each calibration's summaries, which are opaque bytes here, and its batch ids.
 * Any thread may call. Nothing is kept outside the database. */
#pragma once

#include "store/store.h"

constexpr int QD_MAX_CALIBRATION_NAME = 256; /* bytes; also a batch id's */
constexpr int QD_MAX_OBSERVED_NAME = 2048;   /* bytes of a tensor's, which has to fit a row of an index */
constexpr int QD_MAX_CALIBRATION_TENSORS = 1 << 18;
constexpr int QD_MAX_BATCH_IDS = 1 << 22; /* of a calibration */

/* What one call adds to a calibration, whole or not at all. From when it is handed to the store until it is
 * done, it and all that it points to belong to the store's thread. */
typedef struct qd_batch {
    const char *calibration;
    const char *id;  /* or empty */
    qd_bytes digest; /* tells a repeat from another batch with that id */
    size_t count;
    const char **tensors; /* each once, in the order of strcmp */
    /* Gives a tensor's next summary, in `scratch`, from the one so far, which is null for a new tensor. That
     * is either stored, or what another batch's fold gave. It may be called again for the same tensor. */
    qd_code (*fold)(const struct qd_batch *batch, size_t tensor, const qd_bytes *before, bool is_stored,
                    qd_arena *scratch, qd_bytes *next);
    const qd_arena *arena; /* the request's: its budget and its cancellation apply */
    qd_error *error;
    /* The results. */
    qd_code outcome;
    int *is_duplicate;
    /* The rest is private. */
    void (*done)(void *argument);
    void *argument;
    struct qd_batch *next;
    size_t folded; /* how many of its tensors */
} qd_batch;

/* Returns at once. The store's thread calls `done` when the batch is on disk, or has been refused. */
void qd_store_submit(qd_store *store, qd_batch *batch, void (*done)(void *argument), void *argument);

/* Submits the batch and waits for it. */
void qd_store_add(qd_store *store, qd_batch *batch);

/* Waits until every batch that was submitted is done. */
void qd_store_drain(qd_store *store);

/* Which summaries to read: those of `tensors` in that order, or with none, all by name. */
typedef struct {
    const char *calibration;
    char *const *tensors;
    size_t count;
} qd_selection;

/* Both `tensor` and `summary` last only for the call. The summary is null if there is no such tensor. */
typedef qd_code qd_summary_visitor(void *argument, const char *tensor, const qd_bytes *summary);

/* Visits the summaries as they were at one moment, until a visit fails. */
qd_code qd_store_read_summaries(qd_store *store, const qd_selection *selection, qd_summary_visitor *visit,
                                void *argument, qd_error *error);

typedef struct qd_calibration {
    char *name;
    int64_t tensors, batches;
    int64_t time; /* of the last batch, in milliseconds since 1970 */
} qd_calibration;

/* The calibrations whose names sort after `after`, by name. */
qd_code qd_store_list_calibrations(qd_store *store, const char *after, qd_arena *arena, qd_listing *page,
                                   qd_error *error);

qd_code qd_store_delete_calibration(qd_store *store, const char *name, qd_error *error);
