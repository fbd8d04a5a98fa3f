#include "server/sharing.h"

#include "server/http.h"
#include "server/request.h"

#include <errno.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#define PROTOCOL "quantd-region"

/* From `map` until `answer`, a worker owns `file`, `region` and `error`. */
typedef struct qd_sharer {
    qd_task task;
    LIST_ENTRY(qd_sharer) link;
    qd_http *http;
    qd_connection *connection;
    struct MHD_UpgradeResponseHandle *upgrade;
    uv_poll_t poll;
    qd_peer peer;
    int file;
    qd_region *region;
    qd_error error;
} sharer;

static void on_closed(uv_handle_t *poll) {
    free(poll->data);
}

static void end(sharer *self) {
    LIST_REMOVE(self, link);
    self->http->sharers.count--;
    if (self->region)
        qd_region_remove(self->region);
    uv_close((uv_handle_t *)&self->poll, on_closed);
    qd_http_close_upgraded(self->http, self->upgrade);
}

static void on_hang_up(uv_poll_t *poll, int, int) {
    end(poll->data);
}

static void answer(qd_task *task) {
    sharer *self = (sharer *)task;
    qd_arena arena = {};
    qd_buffer line = {.arena = &arena};
    if (self->region)
        qd_buffer_printf(&line, "{\"region\":\"%s\"}", qd_region_id(self->region));
    else
        qd_error_write(&self->error, &line);
    qd_buffer_text(&line, "\n");
    const bool is_sent =
        !line.failed && write(self->connection->socket, line.data, line.size) == (ssize_t)line.size;
    qd_arena_close(&arena);
    if (is_sent && self->region)
        uv_poll_start(&self->poll, UV_READABLE, on_hang_up);
    else
        end(self);
}

static void map(qd_task *task) {
    sharer *self = (sharer *)task;
    qd_region_add(self->http->service->regions, self->file, self->peer, &self->region, &self->error);
    close(self->file);
    task->run = answer;
    qd_http_hand_back(self->http, task);
}

static void refuse(sharer *self) {
    qd_error_set(&self->error, QD_INVALID_ARGUMENT,
                 "no descriptor arrived; once the reply has come, send one byte with a memfd in SCM_RIGHTS");
    answer(&self->task);
}

static void on_descriptor(uv_poll_t *poll, int, int) {
    sharer *self = poll->data;
    char byte;
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    /* Without its padding the buffer takes one descriptor, and the kernel closes any others. */
    struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = CMSG_LEN(sizeof(int))};
    const ssize_t size = recvmsg(self->connection->socket, &message, MSG_CMSG_CLOEXEC);
    if (size < 0 && errno == EAGAIN)
        return;
    uv_poll_stop(poll);
    const struct cmsghdr *header = size > 0 ? CMSG_FIRSTHDR(&message) : nullptr;
    if (!header || header->cmsg_type != SCM_RIGHTS) {
        refuse(self);
        return;
    }
    memcpy(&self->file, CMSG_DATA(header), sizeof self->file);
    qd_turn_pause(self->connection, uv_now(poll->loop));
    qd_workers_submit(self->http->workers, &self->task, false);
}

static void on_upgraded(void *argument, struct MHD_Connection *handle, void *, const char *,
                        size_t early_size, MHD_socket socket, struct MHD_UpgradeResponseHandle *upgrade) {
    qd_http *http = argument;
    qd_connection *connection = qd_connection_of(handle);
    sharer *self = malloc(sizeof *self);
    if (self)
        *self = (sharer){.task.run = map,
                         .http = http,
                         .connection = connection,
                         .upgrade = upgrade,
                         .peer = connection->peer};
    if (!self || uv_poll_init(http->loop, &self->poll, socket) != 0) {
        free(self);
        qd_http_close_upgraded(http, upgrade);
        return;
    }
    self->poll.data = self;
    LIST_INSERT_HEAD(&http->sharers.list, self, link);
    http->sharers.count++;
    if (early_size)
        refuse(self);
    else
        uv_poll_start(&self->poll, UV_READABLE, on_descriptor);
}

qd_code qd_sharing_response(qd_http *http, struct MHD_Connection *handle, qd_response *reply,
                            qd_error *error) {
    const char *protocol = qd_header(handle, MHD_HTTP_HEADER_UPGRADE);
    if (!protocol || strcasecmp(protocol, PROTOCOL) != 0)
        return qd_invalid(error, "to share memory, send Upgrade: " PROTOCOL);
    if (!qd_connection_of(handle)->peer.is_known)
        return qd_invalid(error, "memory can be shared only over a Unix socket; see --listen");
    *reply = (qd_response){.response = MHD_create_response_for_upgrade(on_upgraded, http),
                           .status = MHD_HTTP_SWITCHING_PROTOCOLS};
    qd_response_header(reply, MHD_HTTP_HEADER_UPGRADE, PROTOCOL);
    return QD_OK;
}

void qd_sharers_close(qd_sharers *sharers) {
    while (!LIST_EMPTY(&sharers->list))
        end(LIST_FIRST(&sharers->list));
}
