/* Making and passing on errors. */
#pragma once

#include <quantd/error.h>

#define QD_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define QD_MIN(a, b) ((a) < (b) ? (a) : (b))
#define QD_MAX(a, b) ((a) > (b) ? (a) : (b))

#define QD_TRY(expression)                  \
    do {                                    \
        const qd_code tried = (expression); \
        if (tried != QD_OK)                 \
            return tried;                   \
    } while (0)

/* As QD_TRY, and says where: QD_TRY_IN(check(...), error, "tensor \"%s\"", name). */
#define QD_TRY_IN(expression, error, ...)        \
    do {                                         \
        const qd_code tried = (expression);      \
        if (tried != QD_OK) {                    \
            qd_error_prefix(error, __VA_ARGS__); \
            return tried;                        \
        }                                        \
    } while (0)

/* Macros, so that static analysis sees that they never give QD_OK. */
#define qd_fail(error, code, ...) (qd_error_set(error, code, __VA_ARGS__), (code))
#define qd_invalid(error, ...) qd_fail(error, QD_INVALID_ARGUMENT, __VA_ARGS__)

[[gnu::format(printf, 3, 4)]] void qd_error_set(qd_error *error, qd_code code, const char *format, ...);

/* Puts "place: " before the message. A long place is cut, so that the cause stays. */
[[gnu::format(printf, 2, 3)]] void qd_error_prefix(qd_error *error, const char *format, ...);
