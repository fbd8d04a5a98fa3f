/* Where the daemon is and how to reach it: its URL, token, certificate and timeout, from flags and variables.
 */
#pragma once

#include "cli/cli.h"

#include <curl/curl.h>

typedef struct {
    const char *name; /* as the user gave it */
    const char *base; /* what paths are appended to */
    long timeout_seconds;
} qd_endpoint;

/* Sets the handle up for every call to this daemon. */
qd_code qd_endpoint_find(qd_cli *cli, CURL *curl, qd_endpoint *endpoint);
