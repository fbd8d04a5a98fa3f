#include "base/fail.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const struct {
    const char *name;
    int status;
} codes[] = {
#define ROW(constant, name, status) [constant] = {name, status},
    QD_CODES(ROW)
#undef ROW
};

const char *qd_code_name(qd_code code) {
    return codes[code].name;
}

int qd_code_status(qd_code code) {
    return codes[code].status;
}

void qd_error_set(qd_error *error, qd_code code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    error->code = code;
    error->details = nullptr;
}

void qd_error_prefix(qd_error *error, const char *format, ...) {
    char joined[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(joined, sizeof joined / 3, format, arguments);
    va_end(arguments);
    const size_t place = strlen(joined);
    snprintf(joined + place, sizeof joined - place, ": %.*s", (int)(sizeof joined - place - 3),
             error->message);
    memcpy(error->message, joined, sizeof joined);
}
