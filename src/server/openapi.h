/* /openapi.json, made from the table of operations and the messages' descriptors. */
#pragma once

#include "base/buffer.h"

/* Appends the document and finishes the buffer. */
qd_code qd_openapi_write(qd_buffer *output, qd_error *error);
