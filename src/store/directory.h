/* The data directory, which one process has at a time. */
#pragma once

#include "base/arena.h"

/* Creates the directory, private and with its parents, and locks it until `*descriptor` is closed. */
qd_code qd_directory_claim(const char *path, int *descriptor, qd_error *error);

/* Only creates it, for a daemon whose store is elsewhere. */
qd_code qd_directory_create(const char *path, qd_error *error);

/* The path of the SQLite file in it, which must exist. */
qd_code qd_directory_find_store(const char *directory, qd_arena *arena, const char **path, qd_error *error);

/* What to put before a path, so that SQLite does not take a name such as "file:x" for a URI. */
static inline const char *qd_path_guard(const char *path) {
    return *path == '/' ? "" : "./";
}
