/* Connections that keep a region of shared memory alive. libmicrohttpd cannot receive a descriptor, so such a
 * connection is first admitted like any other and then upgraded. The client sends one byte with a memfd,
 * reads one line of JSON, and stays silent for as long as it needs the region. Only the loop's thread calls.
 */
#pragma once

#include "server/response.h"

#include <sys/queue.h>

typedef struct {
    LIST_HEAD(, qd_sharer) list;
    int64_t count;
} qd_sharers;

struct qd_http;

qd_code qd_sharing_response(struct qd_http *http, struct MHD_Connection *handle, qd_response *reply,
                            qd_error *error);

/* The workers must have stopped. */
void qd_sharers_close(qd_sharers *sharers);
