/* A copy of a store as it was at one moment. A daemon may be writing meanwhile, and does not have to wait. */
#pragma once

#include "base/arena.h"

/* Fills the empty file at `path`. The caller syncs it, or removes it after an error. */
qd_code qd_store_backup(const char *directory, const char *path, qd_arena *arena, qd_error *error);
