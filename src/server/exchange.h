/* One HTTP request on its way from the loop to a worker and back. These are libmicrohttpd's two callbacks,
 * whose first argument is the qd_http. */
#pragma once

#include <microhttpd.h>

enum MHD_Result qd_exchange_step(void *http, struct MHD_Connection *connection, const char *path,
                                 const char *verb, const char *version, const char *upload,
                                 size_t *upload_size, void **state);

void qd_exchange_end(void *http, struct MHD_Connection *connection, void **state,
                     enum MHD_RequestTerminationCode reason);
