/* Prometheus metrics. Only the loop's thread counts and reads them, so they need no locks. The only labels
 * are the rows of the operations table and the error codes. */
#pragma once

#include "service/call.h"

typedef struct qd_metrics qd_metrics;

qd_metrics *qd_metrics_new(); /* null without memory; free() it */

/* One answered request. */
typedef struct {
    const qd_operation *operation; /* null: it asked for none */
    qd_code code;
    double seconds, queued_seconds;
    int64_t received, sent;
    const qd_tensors *tensors; /* of the reply, or null */
} qd_outcome;

void qd_metrics_count(qd_metrics *metrics, const qd_outcome *outcome);

struct qd_http;
void qd_metrics_write(const struct qd_http *http, qd_buffer *text);
