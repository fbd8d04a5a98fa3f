#include "store/driver.h"

#include <semaphore.h>
#include <stdio.h>
#include <string.h>

/* about a second's work, since other writers wait for the commit and may give up */
constexpr int GROUP_SUMMARIES = 2048;

/* Gives every batch the outcome of one transaction. It is false if one of them may be to blame. */
static bool commit_together(qd_store *store, qd_batch *first, const qd_batch *end) {
    qd_transaction *transaction;
    qd_code applied = QD_OK,
            outcome = qd_begin_write(store, "calibration", first->calibration, &transaction, first->error);
    if (outcome == QD_OK) {
        applied = qd_apply_batches(transaction, first, end);
        outcome = qd_end(transaction, applied);
    }
    for (qd_batch *batch = first; batch != end; batch = batch->next) {
        batch->outcome = outcome;
        if (outcome != QD_OK && batch != first)
            *batch->error = *first->error;
    }
    return applied == QD_OK || applied == QD_UNAVAILABLE;
}

static qd_batch *without_cancelled(qd_batch *group) {
    for (qd_batch **link = &group, *batch; (batch = *link);) {
        batch->outcome = qd_arena_proceed(batch->arena, batch->error);
        if (batch->outcome == QD_OK) {
            link = &batch->next;
        } else {
            *link = batch->next;
            batch->done(batch->argument);
        }
    }
    return group;
}

/* When one batch is refused, each is tried alone. Savepoints would spare that, but they keep a copy of every
 * page that changes, outside the budget. */
static void commit_group(qd_store *store, qd_batch *group) {
    const bool is_settled = !group || commit_together(store, group, nullptr) || !group->next;
    for (qd_batch *batch = group, *next; batch; batch = next) {
        next = batch->next;
        if (!is_settled)
            commit_together(store, batch, next);
        batch->done(batch->argument);
    }
}

/* A second thread would only wait for the calibration's lock, with fewer batches. The name is a copy, since a
 * batch is gone once it is done. */
struct qd_claim {
    struct qd_claim *next;
    char calibration[QD_MAX_CALIBRATION_NAME + 1];
};

static struct qd_claim **find_claim(qd_committer *committer, const char *calibration) {
    struct qd_claim **link = &committer->claims;
    while (*link && strcmp((*link)->calibration, calibration) != 0)
        link = &(*link)->next;
    return link;
}

static const qd_batch *oldest_unclaimed(qd_committer *committer) {
    const qd_batch *batch = committer->waiting;
    while (batch && *find_claim(committer, batch->calibration))
        batch = batch->next;
    return batch;
}

/* Takes the calibration's oldest batches off the queue. */
static qd_batch *take_group(qd_committer *committer, const char *calibration) {
    qd_batch *rest = committer->waiting, *group = nullptr, **group_end = &group;
    committer->end = &committer->waiting;
    for (size_t summaries = 0; rest; rest = rest->next) {
        const bool joins = summaries < GROUP_SUMMARIES && strcmp(rest->calibration, calibration) == 0;
        summaries += joins ? rest->count : 0;
        qd_batch ***end = joins ? &group_end : &committer->end;
        **end = rest;
        *end = &rest->next;
    }
    *group_end = *committer->end = nullptr;
    return group;
}

static void *run(void *store) {
    qd_committer *committer = &((qd_store *)store)->committer;
    pthread_mutex_lock(&committer->lock);
    while (committer->waiting || !committer->is_stopping) {
        const qd_batch *oldest = oldest_unclaimed(committer);
        if (!oldest) {
            pthread_cond_wait(&committer->changed, &committer->lock);
            continue;
        }
        struct qd_claim claim = {.next = committer->claims};
        snprintf(claim.calibration, sizeof claim.calibration, "%s", oldest->calibration);
        committer->claims = &claim;
        qd_batch *group = take_group(committer, oldest->calibration);
        pthread_mutex_unlock(&committer->lock);
        commit_group(store, without_cancelled(group));
        pthread_mutex_lock(&committer->lock);
        *find_claim(committer, claim.calibration) = claim.next;
        pthread_cond_broadcast(&committer->changed);
    }
    pthread_mutex_unlock(&committer->lock);
    return nullptr;
}

qd_code qd_committer_start(qd_store *store, int threads, qd_error *error) {
    qd_committer *committer = &store->committer;
    *committer = (qd_committer){
        .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER, .end = &committer->waiting};
    do {
        const int status = pthread_create(&committer->threads[committer->started], nullptr, run, store);
        if (status != 0)
            return qd_fail(error, QD_UNAVAILABLE, "cannot start the store's thread: %s", strerror(status));
    } while (++committer->started < QD_MIN(threads, QD_MAX_COMMITTERS));
    return QD_OK;
}

void qd_committer_stop(qd_store *store) {
    qd_committer *committer = &store->committer;
    if (!committer->started)
        return;
    pthread_mutex_lock(&committer->lock);
    committer->is_stopping = true;
    pthread_mutex_unlock(&committer->lock);
    pthread_cond_broadcast(&committer->changed);
    for (int index = 0; index < committer->started; index++)
        pthread_join(committer->threads[index], nullptr);
}

void qd_store_submit(qd_store *store, qd_batch *batch, void (*done)(void *argument), void *argument) {
    qd_committer *committer = &store->committer;
    batch->done = done;
    batch->argument = argument;
    batch->next = nullptr;
    pthread_mutex_lock(&committer->lock);
    *committer->end = batch;
    committer->end = &batch->next;
    pthread_cond_broadcast(&committer->changed); /* before the batch can be done, and the store closed */
    pthread_mutex_unlock(&committer->lock);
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
    while (committer->waiting || committer->claims)
        pthread_cond_wait(&committer->changed, &committer->lock);
    pthread_mutex_unlock(&committer->lock);
}
