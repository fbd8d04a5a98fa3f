/* One HTTP request on its way from the loop to a worker and back. */
#pragma once

#include <microhttpd.h>
#include <quantd/error.h>

typedef struct qd_exchange qd_exchange;

/* libmicrohttpd's two callbacks, whose first argument is the qd_http. */
enum MHD_Result qd_exchange_step(void *http, struct MHD_Connection *connection, const char *path,
                                 const char *verb, const char *version, const char *upload,
                                 size_t *upload_size, void **state);
void qd_exchange_end(void *http, struct MHD_Connection *connection, void **state,
                     enum MHD_RequestTerminationCode reason);

/* Cancels the request if its deadline has passed or its client has gone. */
void qd_exchange_watch(qd_exchange *self, uint64_t now);

/* Stops its work, and answers with this code unless it has been answered. */
void qd_exchange_cancel(qd_exchange *self, qd_code reason);
