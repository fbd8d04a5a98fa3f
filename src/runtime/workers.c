#include "runtime/workers.h"

#include <stdatomic.h>
#include <stdlib.h>

constexpr int STACK_BYTES = 8 * 1024 * 1024;

/* Work in parts. It lies on the stack of the thread that split it, which waits for its helpers. */
struct qd_split {
    void (*work)(void *argument, size_t part);
    void *argument;
    size_t parts;
    atomic_size_t taken;
    int helpers;
    struct qd_split *next;
};

void qd_task_push(qd_task_queue *queue, qd_task *task) {
    task->next = nullptr;
    *(queue->first ? &queue->last->next : &queue->first) = task;
    queue->last = task;
}

qd_task *qd_task_pop(qd_task_queue *queue) {
    qd_task *task = queue->first;
    if (task)
        queue->first = task->next;
    return task;
}

static void take_parts(struct qd_split *split) {
    for (size_t part; (part = atomic_fetch_add(&split->taken, 1)) < split->parts;)
        split->work(split->argument, part);
}

static void split_work(qd_executor *executor, size_t parts, void (*work)(void *, size_t), void *argument) {
    qd_workers *workers = (qd_workers *)executor;
    struct qd_split split = {.work = work, .argument = argument, .parts = parts};
    uv_mutex_lock(&workers->lock);
    split.next = workers->splits;
    workers->splits = &split;
    uv_mutex_unlock(&workers->lock);
    for (size_t helper = 1; helper < QD_MIN(parts, (size_t)executor->threads); helper++)
        uv_cond_signal(&workers->any_work);

    take_parts(&split);

    uv_mutex_lock(&workers->lock);
    struct qd_split **link = &workers->splits;
    while (*link != &split)
        link = &(*link)->next;
    *link = split.next;
    while (split.helpers > 0)
        uv_cond_wait(&workers->part_done, &workers->lock);
    uv_mutex_unlock(&workers->lock);
}

/* This and run_next are called with the lock held, and tell whether they found anything to do. */
static bool help(qd_workers *workers) {
    struct qd_split *split = workers->splits;
    while (split && atomic_load(&split->taken) >= split->parts)
        split = split->next;
    if (!split)
        return false;
    split->helpers++;
    uv_mutex_unlock(&workers->lock);
    take_parts(split);
    uv_mutex_lock(&workers->lock);
    if (--split->helpers == 0)
        uv_cond_broadcast(&workers->part_done);
    return true;
}

static bool run_next(qd_workers *workers, qd_task_queue *queue) {
    qd_task *task = qd_task_pop(queue);
    if (!task)
        return false;
    uv_mutex_unlock(&workers->lock);
    task->run(task);
    uv_mutex_lock(&workers->lock);
    return true;
}

static void serve_any(void *argument) {
    qd_workers *workers = argument;
    uv_mutex_lock(&workers->lock);
    for (;;) {
        if (run_next(workers, &workers->small) || run_next(workers, &workers->large) || help(workers))
            continue;
        if (workers->is_stopping && !workers->small_lane_is_open) /* which may yet pass a task on */
            break;
        uv_cond_wait(&workers->any_work, &workers->lock);
    }
    uv_mutex_unlock(&workers->lock);
}

static void serve_small(void *argument) {
    qd_workers *workers = argument;
    uv_mutex_lock(&workers->lock);
    workers->small_lane_is_open = true;
    while (!workers->is_stopping) {
        if (run_next(workers, &workers->small))
            continue;
        workers->small_lane_is_idle = true;
        uv_cond_wait(&workers->small_work, &workers->lock);
        workers->small_lane_is_idle = false;
    }
    workers->small_lane_is_open = false;
    uv_mutex_unlock(&workers->lock);
    uv_cond_broadcast(&workers->any_work);
}

void qd_workers_submit(qd_workers *workers, qd_task *task, bool is_small) {
    uv_mutex_lock(&workers->lock);
    qd_task_push(is_small ? &workers->small : &workers->large, task);
    const bool to_small_lane = is_small && workers->small_lane_is_idle;
    if (to_small_lane)
        workers->small_lane_is_idle = false;
    uv_mutex_unlock(&workers->lock);
    uv_cond_signal(to_small_lane ? &workers->small_work : &workers->any_work);
}

qd_code qd_workers_start(qd_workers *workers, int count, qd_error *error) {
    *workers = (qd_workers){.executor = {split_work, count}};
    uv_mutex_init(&workers->lock);
    uv_cond_init(&workers->any_work);
    uv_cond_init(&workers->small_work);
    uv_cond_init(&workers->part_done);
    workers->threads = calloc((size_t)count + 1, sizeof *workers->threads);
    const uv_thread_options_t options = {.flags = UV_THREAD_HAS_STACK_SIZE, .stack_size = STACK_BYTES};
    int status = workers->threads ? 0 : UV_ENOMEM;
    while (status == 0 && workers->started <= count) {
        status = uv_thread_create_ex(&workers->threads[workers->started], &options,
                                     workers->started < count ? serve_any : serve_small, workers);
        workers->started += status == 0;
    }
    if (status == 0)
        return QD_OK;
    qd_workers_stop(workers);
    return qd_fail(error, QD_UNAVAILABLE, "cannot start %d workers: %s", count, uv_strerror(status));
}

void qd_workers_finish(qd_workers *workers) {
    uv_mutex_lock(&workers->lock);
    workers->is_stopping = true;
    uv_mutex_unlock(&workers->lock);
    uv_cond_broadcast(&workers->any_work);
    uv_cond_broadcast(&workers->small_work);
    for (int thread = 0; thread < workers->started; thread++)
        uv_thread_join(&workers->threads[thread]);
    workers->started = 0;
}

void qd_workers_stop(qd_workers *workers) {
    qd_workers_finish(workers);
    free(workers->threads);
    uv_cond_destroy(&workers->part_done);
    uv_cond_destroy(&workers->small_work);
    uv_cond_destroy(&workers->any_work);
    uv_mutex_destroy(&workers->lock);
}
