#include "store/driver.h"

#include <semaphore.h>
#include <string.h>

static qd_code apply_all(qd_transaction *transaction, qd_batch *first, const qd_batch *end) {
    for (qd_batch *batch = first; batch != end; batch = batch->next)
        QD_TRY(qd_apply_batch(transaction, batch));
    return QD_OK;
}

/* Gives every batch the outcome of one transaction. It is false if one of them failed before the commit. */
static bool commit_together(qd_store *store, qd_batch *first, const qd_batch *end) {
    qd_transaction *transaction;
    qd_code applied = QD_OK,
            outcome = qd_begin_write(store, "calibration", first->calibration, &transaction, first->error);
    if (outcome == QD_OK) {
        applied = apply_all(transaction, first, end);
        outcome = qd_end(transaction, applied);
    }
    for (qd_batch *batch = first; batch != end; batch = batch->next) {
        batch->outcome = outcome;
        if (outcome != QD_OK && batch != first)
            *batch->error = *first->error;
    }
    return applied == QD_OK;
}

/* When one batch is refused, each is tried alone. Savepoints would spare that, but they keep a copy of every
 * page that changes, outside the budget. */
static void commit_group(qd_store *store, qd_batch *group) {
    const bool is_settled = commit_together(store, group, NULL) || !group->next;
    for (qd_batch *batch = group, *next; batch; batch = next) {
        next = batch->next;
        if (!is_settled)
            commit_together(store, batch, next);
        batch->done(batch->argument);
    }
}

/* Takes the oldest batch off the queue, and all others of its calibration. */
static qd_batch *take_group(qd_committer *committer) {
    qd_batch *rest = committer->waiting, *group = NULL, **group_end = &group;
    const char *calibration = rest->calibration;
    committer->end = &committer->waiting;
    for (; rest; rest = rest->next) {
        qd_batch ***end = strcmp(rest->calibration, calibration) == 0 ? &group_end : &committer->end;
        **end = rest;
        *end = &rest->next;
    }
    *group_end = *committer->end = NULL;
    return group;
}

static void *run(void *store) {
    qd_committer *committer = &((qd_store *)store)->committer;
    pthread_mutex_lock(&committer->lock);
    while (committer->waiting || !committer->is_stopping) {
        if (!committer->waiting) {
            pthread_cond_wait(&committer->changed, &committer->lock);
            continue;
        }
        qd_batch *group = take_group(committer);
        committer->is_busy = true;
        pthread_mutex_unlock(&committer->lock);
        commit_group(store, group);
        pthread_mutex_lock(&committer->lock);
        committer->is_busy = false;
        pthread_cond_broadcast(&committer->changed);
    }
    pthread_mutex_unlock(&committer->lock);
    return NULL;
}

qd_code qd_committer_start(qd_store *store, qd_error *error) {
    qd_committer *committer = &store->committer;
    *committer = (qd_committer){
        .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER, .end = &committer->waiting};
    const int status = pthread_create(&committer->thread, NULL, run, store);
    if (status != 0)
        return qd_fail(error, QD_UNAVAILABLE, "cannot start the store's thread: %s", strerror(status));
    committer->is_running = true;
    return QD_OK;
}

void qd_committer_stop(qd_store *store) {
    qd_committer *committer = &store->committer;
    if (!committer->is_running)
        return;
    pthread_mutex_lock(&committer->lock);
    committer->is_stopping = true;
    pthread_mutex_unlock(&committer->lock);
    pthread_cond_broadcast(&committer->changed);
    pthread_join(committer->thread, NULL);
}

void qd_store_submit(qd_store *store, qd_batch *batch, void (*done)(void *argument), void *argument) {
    qd_committer *committer = &store->committer;
    batch->done = done;
    batch->argument = argument;
    batch->next = NULL;
    pthread_mutex_lock(&committer->lock);
    *committer->end = batch;
    committer->end = &batch->next;
    pthread_mutex_unlock(&committer->lock);
    pthread_cond_broadcast(&committer->changed);
}

static void post(void *semaphore) {
    sem_post(semaphore);
}

void qd_store_add(qd_store *store, qd_batch *batch) {
    sem_t done;
    sem_init(&done, 0, 0);
    qd_store_submit(store, batch, post, &done);
    while (sem_wait(&done) != 0) /* a signal came */
        continue;
    sem_destroy(&done);
}

void qd_store_drain(qd_store *store) {
    qd_committer *committer = &store->committer;
    pthread_mutex_lock(&committer->lock);
    while (committer->waiting || committer->is_busy)
        pthread_cond_wait(&committer->changed, &committer->lock);
    pthread_mutex_unlock(&committer->lock);
}
