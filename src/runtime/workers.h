/* The worker pool. `count` threads take any task and help each other with split work. One more takes only
 * small tasks, so that those never wait behind large ones. The caller owns its tasks. */
#pragma once

#include "base/fail.h"

#include <quantd/quantize.h>
#include <uv.h>

typedef struct qd_task {
    void (*run)(struct qd_task *task);
    struct qd_task *next;
} qd_task;

typedef struct {
    qd_task *first, *last;
} qd_task_queue;

void qd_task_push(qd_task_queue *queue, qd_task *task);
qd_task *qd_task_pop(qd_task_queue *queue); /* null when it is empty */

typedef struct {
    qd_executor executor;
    uv_mutex_t lock;
    uv_cond_t any_work, small_work, part_done;
    qd_task_queue small, large;
    struct qd_split *splits;
    bool small_lane_is_open, small_lane_is_idle, is_stopping;
    int started;
    uv_thread_t *threads;
} qd_workers;

qd_code qd_workers_start(qd_workers *workers, int count, qd_error *error);

/* Runs what is queued, then ends the threads. Work can still be split, and is then done by its caller. */
void qd_workers_finish(qd_workers *workers);

/* Finishes, and frees the pool. */
void qd_workers_stop(qd_workers *workers);

void qd_workers_submit(qd_workers *workers, qd_task *task, bool is_small);
