/* Makes HTTP responses. */
#pragma once

#include "service/call.h"

#include <microhttpd.h>

typedef struct {
    struct MHD_Response *response; /* null: there was no memory for it; else the caller destroys it */
    unsigned status;
    size_t size;
} qd_response;

/* A response that cannot have all of its headers is dropped. So it is when `value` is null. */
void qd_response_header(qd_response *reply, const char *name, const char *value);

/* The reply of a call that has run. The call must stay open until the request is completed. */
qd_code qd_response_of_call(struct MHD_Connection *connection, qd_call *call, qd_response *reply,
                            qd_error *error);

/* As JSON. */
void qd_error_write(const qd_error *error, qd_buffer *text);

/* Takes nothing from the memory budget, which may be what has run out. */
qd_response qd_response_of_error(const qd_error *error);

/* A success with a copy of this text. */
qd_response qd_response_of_text(const char *content_type, const qd_buffer *text);
