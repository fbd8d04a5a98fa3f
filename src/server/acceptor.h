/* Accepts connections from the listening sockets and hands them to libmicrohttpd. */
#pragma once

#include "server/http.h"
#include "server/listener.h"

typedef struct {
    qd_http *http;
    qd_listeners *listeners;
    uv_timer_t pause;
} qd_acceptor;

/* Start with the first two fields set. The caller closes the loop's handles. */
void qd_acceptor_start(qd_acceptor *acceptor);
void qd_acceptor_stop(qd_acceptor *acceptor);
