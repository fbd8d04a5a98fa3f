#include "runtime/log.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

void qd_log(const char *format, ...) {
    char line[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    for (char *at = line; *at; at++)
        if (iscntrl((unsigned char)*at))
            *at = '?';
    fprintf(stderr, "quantd: %s\n", line);
}
