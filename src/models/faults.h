/* Collects what is wrong with many things into one error, a line for each, up to a mebibyte of them.
 * Start with `qd_faults faults = {.lines.arena = arena}`. The error's details live in that arena. */
#pragma once

#include "base/buffer.h"

typedef struct {
    qd_buffer lines, nowhere;
    size_t count, unlisted;
} qd_faults;

/* Starts a line, and gives the buffer to write it to. */
qd_buffer *qd_faults_add(qd_faults *faults);

/* Takes the outcome of checking `field[index]`, which is called `name`. A fault of that item becomes a line
 * and QD_OK; any other failure, such as a lack of memory, is passed on. */
qd_code qd_faults_note(qd_faults *faults, qd_code outcome, const qd_error *error, const char *field,
                       size_t index, const char *name);

/* QD_OK if there were no faults, or else `code` with the headline as its message and the lines as details. */
[[gnu::format(printf, 4, 5)]] qd_code qd_faults_finish(qd_faults *faults, qd_code code, qd_error *error,
                                                       const char *headline, ...);
