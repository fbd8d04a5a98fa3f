/* Moving from SQLite to PostgreSQL. */
#pragma once

#include "base/arena.h"

#include <stdint.h>

/* Copies the store in `directory`, which no daemon may be using, into an empty database: all or nothing. */
qd_code qd_store_transfer(const char *directory, const char *url, qd_arena *arena, int64_t *rows,
                          qd_error *error);
