/* The threads that commit batches. Those of one calibration that arrive during its commit share the next. */
#pragma once

#include "store/calibrations.h"
#include "store/database.h"

#include <pthread.h>

constexpr int QD_MAX_COMMITTERS = 32;

/* All zeros is one that has not started. */
typedef struct {
    pthread_t threads[QD_MAX_COMMITTERS];
    int started;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    qd_batch *waiting, **end;
    struct qd_claim *claims; /* the calibrations that are being committed */
    bool is_stopping;
} qd_committer;

qd_code qd_committer_start(qd_store *store, int threads, qd_error *error);

/* Commits what is waiting, then ends the threads. */
void qd_committer_stop(qd_store *store);

/* calibrations.c: the statements of one calibration's batches, from `first` up to `end`. */
qd_code qd_apply_batches(qd_transaction *transaction, qd_batch *first, const qd_batch *end);
