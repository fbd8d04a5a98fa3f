/* The thread that commits batches. Those of one calibration that arrive during a commit share the next. */
#pragma once

#include "store/calibrations.h"
#include "store/database.h"

#include <pthread.h>

/* All zeros is one that has not started. */
typedef struct {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    qd_batch *waiting, **end;
    bool is_running, is_busy, is_stopping;
} qd_committer;

qd_code qd_committer_start(qd_store *store, qd_error *error);

/* Commits what is waiting, then ends the thread. */
void qd_committer_stop(qd_store *store);

/* calibrations.c: the statements of one batch. */
qd_code qd_apply_batch(qd_transaction *transaction, qd_batch *batch);
