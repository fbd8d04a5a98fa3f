/* What is noted about a request, for the log and the metrics. Its body, its query and the text of its error
 * may hold tensor data, so none of them is. */
#pragma once

#include "server/http.h"

typedef struct {
    char id[65];
    char path[256];
    char user[64]; /* the name of its token, or empty */
    uint64_t began_ns;
    qd_outcome outcome;
} qd_record;

/* Keeps the client's X-Request-Id if it is plain text, and otherwise makes one. */
void qd_record_begin(qd_record *record, qd_http *http, const qd_head *head);

/* `fault` is the message of an error that is the daemon's own, or null. */
void qd_record_end(qd_record *record, qd_http *http, const char *fault);
