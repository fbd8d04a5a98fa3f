#include "server/http.h"

#include "server/exchange.h"

enum {
    /* Holds the head and then each part of a body. It is cleared for each request, so more is slower. */
    CONNECTION_MEMORY = 64 * 1024,
    RUNS_A_TURN = 16,
};

static void run(qd_http *http);

static void on_events(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    run(poll->data);
}

static void on_busy(uv_idle_t *idle) {
    run(idle->data);
}

static void on_timeout(uv_timer_t *timer) {
    run(timer->data);
}

/* A timer of 0 ms would keep libuv from polling, so work that is left goes to an idle handle. */
static void run(qd_http *http) {
    MHD_UNSIGNED_LONG_LONG wait = 0;
    bool has_wait = true;
    for (int round = 0; round < RUNS_A_TURN && has_wait && wait == 0; round++) {
        MHD_run(http->daemon);
        has_wait = MHD_get_timeout(http->daemon, &wait) == MHD_YES;
    }
    if (has_wait && wait == 0)
        uv_idle_start(&http->busy, on_busy);
    else
        uv_idle_stop(&http->busy);
    if (has_wait && wait > 0)
        uv_timer_start(&http->timeout, on_timeout, wait, 0);
}

static void take_back(qd_http *http) {
    uv_mutex_lock(&http->lock);
    qd_task_queue tasks = http->handed_back;
    http->handed_back = (qd_task_queue){0};
    uv_mutex_unlock(&http->lock);
    for (qd_task *task; (task = qd_task_pop(&tasks));)
        task->run(task);
}

static void on_wake(uv_async_t *wake) {
    take_back(wake->data);
    run(wake->data);
}

void qd_http_hand_back(qd_http *http, qd_task *task) {
    uv_mutex_lock(&http->lock);
    qd_task_push(&http->handed_back, task);
    uv_mutex_unlock(&http->lock);
    uv_async_send(&http->wake);
}

/* The path is decoded segment by segment later, so that a name may hold a slash. */
static size_t leave_encoded(void *unused, struct MHD_Connection *connection, char *text) {
    (void)unused, (void)connection;
    return strlen(text);
}

qd_code qd_http_start(qd_http *http, qd_error *error) {
    const Quantd__V1__Limits *limits = http->service->limits;
    // clang-format off
    http->daemon = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | MHD_USE_NO_LISTEN_SOCKET, 0, NULL, NULL, qd_exchange_step, http,
        MHD_OPTION_NOTIFY_COMPLETED, qd_exchange_end, http,
        MHD_OPTION_UNESCAPE_CALLBACK, leave_encoded, NULL,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_MEMORY,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)limits->max_connections,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)limits->idle_timeout_seconds,
        MHD_OPTION_SIGPIPE_HANDLED_BY_APP, 1,
        MHD_OPTION_END);
    // clang-format on
    if (!http->daemon)
        return qd_fail(error, QD_UNAVAILABLE, "cannot start libmicrohttpd");
    uv_mutex_init(&http->lock);
    uv_poll_init(http->loop, &http->events,
                 MHD_get_daemon_info(http->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd);
    uv_idle_init(http->loop, &http->busy);
    uv_timer_init(http->loop, &http->timeout);
    uv_async_init(http->loop, &http->wake, on_wake);
    http->events.data = http->busy.data = http->timeout.data = http->wake.data = http;
    uv_poll_start(&http->events, UV_READABLE, on_events);
    return QD_OK;
}

void qd_http_adopt(qd_http *http, int socket, const struct sockaddr *peer, socklen_t size) {
    MHD_add_connection(http->daemon, socket, peer, size);
    uv_idle_start(&http->busy, on_busy);
}

void qd_http_stop(qd_http *http) {
    take_back(http); /* resumes every connection, as libmicrohttpd requires */
    uv_close((uv_handle_t *)&http->events, NULL);
    uv_close((uv_handle_t *)&http->busy, NULL);
    uv_close((uv_handle_t *)&http->timeout, NULL);
    uv_close((uv_handle_t *)&http->wake, NULL);
    MHD_stop_daemon(http->daemon);
    qd_lingerers_close(&http->lingerers);
    uv_mutex_destroy(&http->lock);
}
