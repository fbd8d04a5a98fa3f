/* The daemon: starts its parts, runs the loop, and stops them in order. */
#pragma once

#include "server/config.h"

/* Serves until SIGTERM or SIGINT. An error means that it could not start. */
qd_code qd_serve(const qd_config *config, qd_error *error);

/* Checks what can be checked without starting: addresses, tokens, the certificate and the kernels. */
qd_code qd_serve_check(const qd_config *config, qd_error *error);
