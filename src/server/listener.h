/* Listening sockets, on TCP or a Unix path. */
#pragma once

#include "base/fail.h"

#include <uv.h>

typedef struct {
    int socket;
    const char *path; /* of a Unix socket, which closing removes; else NULL */
    uv_poll_t poll;
} qd_listener;

/* `address` is HOST:PORT, [IPV6]:PORT or unix:PATH, and must outlive the listener. */
qd_code qd_listener_open(qd_listener *listener, const char *address, qd_error *error);
void qd_listener_close(qd_listener *listener);
