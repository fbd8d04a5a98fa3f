/* The data directory, which one process has at a time. */
#pragma once

#include "base/fail.h"

/* Creates the directory, private and with its parents, and locks it until `*descriptor` is closed. */
qd_code qd_directory_claim(const char *path, int *descriptor, qd_error *error);
