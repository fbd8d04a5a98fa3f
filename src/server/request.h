/* Reads the head of an HTTP request into a call: the operation, the formats, and the fields in its URL. */
#pragma once

#include "service/call.h"

#include <microhttpd.h>

typedef struct {
    struct MHD_Connection *connection;
    const char *verb; /* HEAD counts as GET */
    const char *path; /* still percent-encoded */
} qd_head;

static inline const char *qd_header(struct MHD_Connection *connection, const char *name) {
    return MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
}

/* The size of the body, or -1 when it comes in chunks. */
int64_t qd_body_size(struct MHD_Connection *connection);

/* Refuses a head that leaves in doubt where the body ends. The connection must then be closed, or a proxy's
 * body could be taken for a request. */
qd_code qd_request_check_framing(struct MHD_Connection *connection, qd_error *error);

/* The operation that a request asks for. */
qd_code qd_request_route(const qd_head *head, const qd_operation **operation, qd_error *error);

/* Sets `*deadline` from Connect-Timeout-Ms, if there is one. Times are in milliseconds. */
qd_code qd_request_deadline(const qd_head *head, uint64_t now, uint64_t *deadline, qd_error *error);

/* `call` starts out all zeros. Close it even if this fails. */
qd_code qd_request_open(qd_call *call, const qd_service *service, const qd_operation *operation,
                        const qd_head *head);
