#include "server/server.h"

#include "models/registry.h"
#include "runtime/log.h"
#include "runtime/memory.h"
#include "server/http.h"
#include "server/listener.h"

#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <sys/resource.h>

enum {
    TRIM_EVERY_MS = 2000,
    DRAIN_CHECK_MS = 5,
    ACCEPT_PAUSE_MS = 100,
    ACCEPTS_A_TURN = 64
};

typedef struct {
    qd_task trim; /* first, so that the task is the server */
    atomic_bool is_trimming;
    const qd_config *config;
    qd_memory memory;
    qd_workers workers;
    qd_service service;
    qd_http http;
    qd_listener listeners[QD_MAX_LISTENERS];
    size_t listener_count;
    uv_loop_t loop;
    uv_signal_t terminate, interrupt;
    uv_timer_t trim_timer, drain_timer, accept_timer;
    uint64_t drain_deadline;
} server;

static server *server_of(const void *handle) {
    return ((const uv_handle_t *)handle)->loop->data;
}

static void on_connection(uv_poll_t *poll, int status, int events);

static void resume_accepting(uv_timer_t *timer) {
    server *self = server_of(timer);
    for (size_t index = 0; index < self->listener_count; index++)
        uv_poll_start(&self->listeners[index].poll, UV_READABLE, on_connection);
}

static void on_connection(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    server *self = server_of(poll);
    const qd_listener *listener = poll->data;
    for (int turn = 0; turn < ACCEPTS_A_TURN; turn++) {
        struct sockaddr_storage peer;
        socklen_t size = sizeof peer;
        const int socket =
            accept4(listener->socket, (struct sockaddr *)&peer, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (socket >= 0) {
            qd_http_adopt(&self->http, socket, (struct sockaddr *)&peer, size);
            continue;
        }
        /* Out of descriptors or memory, the socket stays readable, and polling it would spin. */
        if (errno != EAGAIN && errno != ECONNABORTED) {
            uv_poll_stop(poll);
            uv_timer_start(&self->accept_timer, resume_accepting, ACCEPT_PAUSE_MS, 0);
        }
        return;
    }
}

static void trim(qd_task *task) {
    server *self = (server *)task;
    qd_memory_trim(&self->memory);
    atomic_store(&self->is_trimming, false);
}

static void on_trim_timer(uv_timer_t *timer) {
    server *self = server_of(timer);
    if (!atomic_exchange(&self->is_trimming, true))
        qd_workers_submit(&self->workers, &self->trim, false);
}

static void on_drain_timer(uv_timer_t *timer) {
    server *self = server_of(timer);
    if (self->http.exchanges == 0 || uv_now(&self->loop) >= self->drain_deadline)
        uv_stop(&self->loop);
}

/* The first signal lets the requests in flight finish; a second does not wait for them. */
static void on_signal(uv_signal_t *signal, int number) {
    (void)number;
    server *self = server_of(signal);
    const uint64_t wait =
        self->http.is_draining ? 0 : (uint64_t)self->config->shutdown_timeout_seconds * 1000;
    qd_log("stopping, with %" PRId64 " requests in flight", self->http.exchanges);
    self->http.is_draining = true;
    self->drain_deadline = uv_now(&self->loop) + wait;
    uv_timer_start(&self->drain_timer, on_drain_timer, 0, DRAIN_CHECK_MS);
}

static void start_handles(server *self) {
    uv_loop_t *loop = &self->loop;
    uv_signal_init(loop, &self->terminate);
    uv_signal_init(loop, &self->interrupt);
    uv_signal_start(&self->terminate, on_signal, SIGTERM);
    uv_signal_start(&self->interrupt, on_signal, SIGINT);
    uv_timer_init(loop, &self->trim_timer);
    uv_timer_init(loop, &self->drain_timer);
    uv_timer_init(loop, &self->accept_timer);
    uv_timer_start(&self->trim_timer, on_trim_timer, TRIM_EVERY_MS, TRIM_EVERY_MS);
    for (size_t index = 0; index < self->listener_count; index++) {
        qd_listener *listener = &self->listeners[index];
        uv_poll_init(loop, &listener->poll, listener->socket);
        listener->poll.data = listener;
        qd_log("listening on %s", self->config->listen.items[index]);
    }
    resume_accepting(&self->accept_timer);
}

static void close_handle(uv_handle_t *handle, void *unused) {
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

static qd_code run_loop(server *self, qd_error *error) {
    self->http = (qd_http){.service = &self->service, .workers = &self->workers, .loop = &self->loop};
    QD_TRY(qd_workers_start(&self->workers, (int)self->config->workers, error));
    const qd_code code = qd_http_start(&self->http, error);
    if (code == QD_OK) {
        qd_log("version " QUANTD_VERSION ", %s kernels, %" PRId64 " workers, data in %s", qd_isa(),
               self->config->workers, self->config->data_dir);
        start_handles(self);
        uv_run(&self->loop, UV_RUN_DEFAULT);
    }
    qd_workers_stop(&self->workers);
    if (code == QD_OK)
        qd_http_stop(&self->http);
    return code;
}

static qd_code listen_and_run(server *self, qd_error *error) {
    const qd_addresses *addresses = &self->config->listen;
    for (; self->listener_count < addresses->count; self->listener_count++)
        QD_TRY(qd_listener_open(&self->listeners[self->listener_count],
                                addresses->items[self->listener_count], error));
    const int status = uv_loop_init(&self->loop);
    if (status != 0)
        return qd_fail(error, QD_UNAVAILABLE, "cannot start the event loop: %s", uv_strerror(status));
    self->loop.data = self;
    const qd_code code = run_loop(self, error);
    uv_walk(&self->loop, close_handle, NULL);
    uv_run(&self->loop, UV_RUN_DEFAULT);
    uv_loop_close(&self->loop);
    return code;
}

static void prepare_process(void) {
    /* A closed socket and a file past its size limit are errors of one request, not the daemon's end. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

qd_code qd_serve(const qd_config *config, qd_error *error) {
    prepare_process();
    if (config->isa)
        QD_TRY(qd_isa_cap(config->isa, error));
    server self = {.trim.run = trim, .config = config};
    self.service = (qd_service){.memory = &self.memory,
                                .executor = &self.workers.executor,
                                .spool_directory = config->data_dir,
                                .limits = &config->limits};
    QD_TRY(qd_registry_open(config->data_dir, (size_t)config->limits.model_cache_bytes,
                            &self.service.registry, error));
    qd_memory_init(&self.memory, (size_t)config->limits.memory_budget_bytes);
    const qd_code code = listen_and_run(&self, error);
    for (size_t index = 0; index < self.listener_count; index++)
        qd_listener_close(&self.listeners[index]);
    qd_memory_close(&self.memory);
    qd_registry_close(self.service.registry);
    return code;
}
