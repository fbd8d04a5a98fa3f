/* The log: one line of fields for each event, on standard error. Any thread may write. */
#pragma once

#include "base/fail.h"

#include <stddef.h>
#include <stdint.h>

#define QD_LOG_LEVELS "debug|info|warning|error"
typedef enum {
    QD_DEBUG,
    QD_INFO,
    QD_WARNING,
    QD_ERROR
} qd_log_level;

#define QD_LOG_FORMATS "text|json"
typedef enum {
    QD_LOG_TEXT,
    QD_LOG_JSON
} qd_log_format;

typedef struct {
    const char *key;
    const char *text; /* null: the value is `number` */
    double number;
} qd_log_field;

void qd_log_configure(qd_log_level level, qd_log_format format);
bool qd_log_wants(qd_log_level level);

/* qd_log(QD_INFO, "listening", {"address", .text = address}, {"workers", .number = 4}) */
#define qd_log(level, message, ...) \
    qd_log_fields(level, (qd_log_field[]){{"message", .text = (message)}, __VA_ARGS__, {}})

/* The last field has no key. A line that nobody is reading is dropped, since the loop must not wait for it.
 */
void qd_log_fields(qd_log_level level, const qd_log_field *fields);
uint64_t qd_log_dropped();
