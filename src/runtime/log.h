/* The log: one line for each event, on standard error. */
#pragma once

/* Control characters become '?', so that users' text cannot forge a line. */
void qd_log(const char *format, ...) __attribute__((format(printf, 1, 2)));
