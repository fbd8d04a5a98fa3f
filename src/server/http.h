/* libmicrohttpd on a libuv loop. All of it belongs to the loop's thread, but for qd_http_hand_back. */
#pragma once

#include "runtime/workers.h"
#include "server/linger.h"
#include "service/operation.h"

#include <microhttpd.h>

typedef struct qd_http {
    const qd_service *service;
    qd_workers *workers;
    uv_loop_t *loop;
    bool is_draining;  /* new operations are refused */
    int64_t exchanges; /* requests that are not yet answered in full */
    int64_t jobs;      /* those of them that wait for a worker or run on one */
    qd_lingerers lingerers;
    /* The rest is private. */
    struct MHD_Daemon *daemon;
    uv_poll_t events;
    uv_idle_t busy;
    uv_timer_t timeout;
    uv_async_t wake;
    uv_mutex_t lock;
    qd_task_queue handed_back;
} qd_http;

/* Start with the first three fields set and the rest zero. */
qd_code qd_http_start(qd_http *http, qd_error *error);

/* Closes all connections. The workers must have stopped; run the loop afterwards, to close the handles. */
void qd_http_stop(qd_http *http);

/* Takes over an accepted socket. */
void qd_http_adopt(qd_http *http, int socket, const struct sockaddr *peer, socklen_t size);

/* From any thread: has the loop run the task. */
void qd_http_hand_back(qd_http *http, qd_task *task);
