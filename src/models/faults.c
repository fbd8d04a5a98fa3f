#include "models/faults.h"

#include <stdarg.h>
#include <stdio.h>

constexpr int MOST_LISTED_BYTES = 1 << 20;

qd_buffer *qd_faults_add(qd_faults *faults) {
    if (faults->lines.size > MOST_LISTED_BYTES) {
        faults->count++;
        faults->unlisted++;
        faults->nowhere.failed = true;
        return &faults->nowhere;
    }
    if (faults->count++)
        qd_buffer_text(&faults->lines, "\n");
    return &faults->lines;
}

qd_code qd_faults_note(qd_faults *faults, qd_code outcome, const qd_error *error, const char *field,
                       size_t index, const char *name) {
    if (outcome != QD_INVALID_ARGUMENT && outcome != QD_FAILED_PRECONDITION)
        return outcome;
    qd_buffer *line = qd_faults_add(faults);
    qd_buffer_printf(line, "%s[%zu]", field, index);
    if (*name)
        qd_buffer_printf(line, " \"%.256s\"", name);
    qd_buffer_printf(line, ": %s", error->message);
    return QD_OK;
}

qd_code qd_faults_finish(qd_faults *faults, qd_code code, qd_error *error, const char *headline, ...) {
    if (!faults->count)
        return QD_OK;
    if (faults->unlisted)
        qd_buffer_printf(&faults->lines, "\nAnd %zu more.", faults->unlisted);
    QD_TRY(qd_buffer_finish(&faults->lines, error));
    va_list arguments;
    va_start(arguments, headline);
    vsnprintf(error->message, sizeof error->message, headline, arguments);
    va_end(arguments);
    error->code = code;
    error->details = faults->lines.data;
    return code;
}
