#include "server/linger.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

constexpr int LINGER_MS = 5000;
constexpr int MOST_LINGERERS = 256;

typedef struct qd_lingerer {
    qd_lingerers *all;
    struct qd_lingerer *next;
    int socket, open_handles;
    uv_poll_t poll;
    uv_timer_t timer;
} lingerer;

static void on_closed(uv_handle_t *handle) {
    lingerer *one = handle->data;
    if (--one->open_handles == 0)
        free(one);
}

static void stop(lingerer *one) {
    lingerer **link = &one->all->first;
    while (*link != one)
        link = &(*link)->next;
    *link = one->next;
    one->all->count--;
    uv_close((uv_handle_t *)&one->poll, on_closed);
    uv_close((uv_handle_t *)&one->timer, on_closed);
    close(one->socket);
}

static void on_timeout(uv_timer_t *timer) {
    stop(timer->data);
}

static void on_readable(uv_poll_t *poll, int status, int) {
    lingerer *one = poll->data;
    char unwanted[64 * 1024];
    const ssize_t size = status < 0 ? 0 : read(one->socket, unwanted, sizeof unwanted);
    if (size == 0 || (size < 0 && errno != EAGAIN))
        stop(one);
}

void qd_linger(qd_lingerers *all, uv_loop_t *loop, int socket) {
    lingerer *one = all->count < MOST_LINGERERS ? malloc(sizeof *one) : nullptr;
    if (!one)
        return;
    *one = (lingerer){
        .all = all, .next = all->first, .socket = fcntl(socket, F_DUPFD_CLOEXEC, 0), .open_handles = 2};
    if (one->socket < 0 || uv_poll_init(loop, &one->poll, one->socket) != 0) {
        if (one->socket >= 0)
            close(one->socket);
        free(one);
        return;
    }
    all->first = one;
    all->count++;
    uv_timer_init(loop, &one->timer);
    one->poll.data = one->timer.data = one;
    uv_poll_start(&one->poll, UV_READABLE, on_readable);
    uv_timer_start(&one->timer, on_timeout, LINGER_MS, 0);
}

void qd_lingerers_close(qd_lingerers *all) {
    while (all->first)
        stop(all->first);
}
