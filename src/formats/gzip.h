/* Bodies that a client compressed, as Connect's clients do by default. */
#pragma once

#include "base/buffer.h"

/* Appends the inflated bytes, and refuses more than `limit` of them. */
qd_code qd_gunzip(const void *bytes, size_t size, size_t limit, qd_buffer *output, qd_error *error);
