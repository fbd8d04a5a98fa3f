/* Picks the formats of a request and its reply from Content-Type, Content-Encoding and Accept. */
#pragma once

#include "service/call.h"

/* A header that is absent is null. `envelope` has `is_rpc` and `body_size` set, and gets the rest. */
qd_code qd_negotiate(const qd_operation *operation, const char *content_type, const char *content_encoding,
                     const char *accept, qd_envelope *envelope, qd_error *error);
