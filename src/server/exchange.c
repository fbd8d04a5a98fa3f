#include "server/exchange.h"

#include "runtime/log.h"
#include "runtime/memory.h"
#include "server/pages.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    PART_BYTES = 1024 * 1024 - 4096, /* of a tensor file, handed to a worker at a time; fits a 1 MiB block */
    SMALL_BODY = 256 * 1024,
    TINY_BODY = 16 * 1024, /* costs the loop less to run than to hand over */
};

typedef enum {
    FEED,
    READ_AND_RUN,
    RUN
} job_kind;

/* While `has_job`, a worker owns `call`, `working` and `code`; the loop owns everything otherwise. */
typedef struct {
    qd_task task;
    qd_http *http;
    struct MHD_Connection *connection; /* NULL once the client has gone */
    const qd_page *page;
    qd_arena arena;             /* of the two buffers */
    qd_buffer filling, working; /* the loop fills one while a worker feeds the other to the call */
    int64_t received, body_limit;
    bool streams, has_job, was_admitted, is_suspended, has_run, is_refused_early;
    job_kind job;
    qd_code code;
    qd_call call;
} exchange;

static void destroy(exchange *self) {
    qd_call_close(&self->call);
    qd_arena_close(&self->arena);
    self->http->exchanges--;
    free(self);
}

static void suspend(exchange *self) {
    self->is_suspended = true;
    MHD_suspend_connection(self->connection);
}

static void after_job(qd_task *task) {
    exchange *self = (exchange *)task;
    self->has_job = false;
    self->http->jobs--;
    if (!self->connection) {
        destroy(self);
    } else if (self->is_suspended) {
        self->is_suspended = false;
        MHD_resume_connection(self->connection);
    }
}

static void do_job(qd_task *task) {
    exchange *self = (exchange *)task;
    qd_call *call = &self->call;
    if (self->job == FEED)
        self->code = qd_call_feed(call, self->working.data, self->working.size);
    if (self->job == READ_AND_RUN)
        self->code = qd_call_read(call, self->filling.data, self->filling.size);
    if (self->job != FEED && self->code == QD_OK)
        self->code = qd_call_run(call);
    task->run = after_job;
    qd_http_hand_back(self->http, task);
}

static void submit(exchange *self, job_kind job) {
    qd_http *http = self->http;
    if (!self->was_admitted && http->jobs >= http->service->limits->max_jobs) {
        self->code = qd_fail(&self->call.context.error, QD_RESOURCE_EXHAUSTED,
                             "%" PRId64 " requests are waiting for a worker; try again shortly", http->jobs);
        return;
    }
    const bool is_small =
        self->call.operation->is_small && self->received <= SMALL_BODY && !self->call.envelope.is_gzipped;
    http->jobs++;
    self->has_job = self->was_admitted = true;
    self->job = job;
    self->task.run = do_job;
    qd_workers_submit(http->workers, &self->task, is_small);
}

static qd_code check_size(exchange *self, int64_t size) {
    if (size <= self->body_limit)
        return QD_OK;
    return qd_fail(&self->call.context.error, QD_TOO_LARGE,
                   "the body has more than the limit of %" PRId64 " bytes%s", self->body_limit,
                   self->streams ? "" : " for a message; send large tensors as a tensor file");
}

/* Everything that can be refused without the body is refused here, and the body's memory is set aside. */
static qd_code open_call(exchange *self, const qd_head *head) {
    qd_error *error = &self->call.context.error;
    const qd_operation *operation;
    QD_TRY(qd_request_route(head, &operation, error));
    if (self->http->is_draining)
        return qd_fail(error, QD_UNAVAILABLE, "the daemon is shutting down");
    QD_TRY(qd_request_open(&self->call, self->http->service, operation, head));
    self->streams = qd_call_streams(&self->call);
    self->body_limit = qd_call_body_limit(&self->call);
    const int64_t size = self->call.envelope.body_size;
    QD_TRY(check_size(self, size));
    const bool comes_in_parts = self->streams && (size < 0 || size > PART_BYTES);
    if (!qd_buffer_room(&self->filling, comes_in_parts ? PART_BYTES : (size_t)QD_MAX(size, 0)) ||
        (comes_in_parts && !qd_buffer_room(&self->working, PART_BYTES)))
        return qd_no_room(&self->arena, error);
    return QD_OK;
}

static enum MHD_Result respond(exchange *self) {
    const qd_response reply = self->code != QD_OK ? qd_response_of_error(&self->call.context.error)
                              : self->page        ? qd_page_response(self->page, self->http)
                                                  : qd_response_of_call(self->connection, &self->call);
    if (self->code == QD_INTERNAL)
        qd_log("internal error: %s", self->call.context.error.message);
    if (!reply.response)
        return MHD_NO;
    const enum MHD_Result result = MHD_queue_response(self->connection, reply.status, reply.response);
    MHD_destroy_response(reply.response);
    return result;
}

static enum MHD_Result begin(qd_http *http, const qd_head *head, void **state) {
    exchange *self = *state = calloc(1, sizeof *self);
    if (!self)
        return MHD_NO;
    http->exchanges++;
    self->http = http;
    self->connection = head->connection;
    self->arena = qd_memory_arena(http->service->memory);
    self->filling.arena = self->working.arena = &self->arena;
    self->page = qd_page_find(head);
    if (!self->page)
        self->code = open_call(self, head);
    /* An answer now closes the connection, which is worth it only to be spared a body. */
    self->is_refused_early = self->code != QD_OK && qd_body_size(head->connection) != 0;
    return self->is_refused_early ? respond(self) : MHD_YES;
}

static void feed_part(exchange *self) {
    const qd_buffer full = self->filling;
    self->filling = self->working;
    self->filling.size = 0;
    self->working = full;
    submit(self, FEED);
}

/* Takes what it can of the upload. libmicrohttpd offers the rest again when the connection is resumed. */
static void receive(exchange *self, const char *upload, size_t *size) {
    while (*size) {
        const bool is_full = self->streams && self->filling.size == PART_BYTES;
        const bool is_past_limit = self->received + (int64_t)*size > self->body_limit;
        if (self->has_job && (is_full || is_past_limit)) {
            suspend(self);
            return;
        }
        if (!self->has_job && self->code == QD_OK)
            self->code = check_size(self, self->received + (int64_t)*size);
        if (!self->has_job && self->code != QD_OK) {
            *size = 0; /* libmicrohttpd cannot answer before the body has ended */
        } else if (is_full) {
            feed_part(self);
        } else {
            const size_t step = self->streams ? QD_MIN(*size, PART_BYTES - self->filling.size) : *size;
            qd_buffer_add(&self->filling, upload, step);
            if (self->filling.failed)
                self->code = qd_no_room(&self->arena, &self->call.context.error);
            self->received += (int64_t)step;
            upload += step;
            *size -= step;
        }
    }
}

static void start_run(exchange *self) {
    qd_call *call = &self->call;
    self->has_run = true;
    if (self->received > TINY_BODY || call->envelope.is_gzipped) {
        submit(self, READ_AND_RUN);
        return;
    }
    self->code = qd_call_read(call, self->filling.data, self->filling.size);
    if (self->code != QD_OK)
        return;
    if (qd_call_is_quick(call))
        self->code = qd_call_run(call);
    else
        submit(self, RUN);
}

/* The body has ended. This is called again after each job. */
static enum MHD_Result finish(exchange *self) {
    if (!self->page && !self->has_job && !self->has_run && self->code == QD_OK)
        start_run(self);
    if (!self->has_job)
        return respond(self);
    suspend(self);
    return MHD_YES;
}

enum MHD_Result qd_exchange_step(void *http, struct MHD_Connection *connection, const char *path,
                                 const char *verb, const char *version, const char *upload,
                                 size_t *upload_size, void **state) {
    (void)version;
    exchange *self = *state;
    if (!self)
        return begin(http, &(qd_head){connection, strcmp(verb, "HEAD") == 0 ? "GET" : verb, path}, state);
    if (*upload_size == 0)
        return finish(self);
    receive(self, upload, upload_size);
    return MHD_YES;
}

void qd_exchange_end(void *http, struct MHD_Connection *connection, void **state,
                     enum MHD_RequestTerminationCode reason) {
    (void)http;
    exchange *self = *state;
    if (!self)
        return;
    *state = NULL;
    if (self->is_refused_early && reason == MHD_REQUEST_TERMINATED_COMPLETED_OK)
        qd_linger(&self->http->lingerers, self->http->loop,
                  MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd);
    self->connection = NULL;
    if (!self->has_job)
        destroy(self);
}
