/* A progress bar on standard error, if that is a terminal. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Start with all zeros. */
typedef struct {
    uint64_t started, drawn; /* in nanoseconds */
} qd_progress;

void qd_progress_show(qd_progress *bar, size_t done, size_t total); /* bytes */

/* Gives the line back. */
void qd_progress_clear(qd_progress *bar);
