/* Reads the tokens, the certificate and the log's settings again while the daemon runs. If any of them is
 * wrong, all stay as they were. */
#pragma once

#include "server/http.h"

/* Start with `http` and `exposed` set and the rest zero. */
typedef struct {
    qd_task task;
    qd_http *http;
    const char *exposed; /* an address that other machines can reach, or null */
    bool is_running, is_wanted_again;
    qd_access *loaded;
    qd_error error;
} qd_reloader;

void qd_reload(qd_reloader *reloader);
