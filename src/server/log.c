#include "server/log.h"

#include "formats/json.h"

#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

/* Keeps a line, escapes and all, within the size that a pipe takes at once. */
constexpr int LONGEST_VALUE = 512;

static atomic_int least_level = QD_INFO, line_format = QD_LOG_TEXT;
static atomic_uint_fast64_t dropped;

void qd_log_configure(qd_log_level level, qd_log_format format) {
    least_level = (int)level;
    line_format = (int)format;
}

bool qd_log_wants(qd_log_level level) {
    return (int)level >= least_level;
}

uint64_t qd_log_dropped() {
    return dropped;
}

/* Text is always quoted as in JSON, so that it cannot forge a field or a line. */
static void add_field(qd_buffer *line, bool as_json, qd_log_field field) {
    if (as_json)
        qd_buffer_printf(line, "%c\"%s\":", line->size ? ',' : '{', field.key);
    else
        qd_buffer_printf(line, "%s%s=", line->size ? " " : "", field.key);
    if (field.text)
        qd_json_string(line, field.text, QD_MIN(strlen(field.text), LONGEST_VALUE));
    else
        qd_buffer_printf(line, "%.15g", field.number);
}

static void add_time(qd_buffer *line, bool as_json) {
    struct timespec now;
    struct tm parts;
    char text[48];
    clock_gettime(CLOCK_REALTIME, &now);
    const size_t length = strftime(text, sizeof text, "%FT%T", gmtime_r(&now.tv_sec, &parts));
    snprintf(text + length, sizeof text - length, ".%03ldZ", now.tv_nsec / 1000000);
    add_field(line, as_json, (qd_log_field){"time", .text = text});
}

void qd_log_fields(qd_log_level level, const qd_log_field *fields) {
    static const char *const names[] = {"debug", "info", "warning", "error"};
    if (!qd_log_wants(level))
        return;
    const bool as_json = line_format == QD_LOG_JSON;
    qd_arena arena = {};
    qd_buffer line = {.arena = &arena};
    add_time(&line, as_json);
    add_field(&line, as_json, (qd_log_field){"level", .text = names[level]});
    for (; fields->key; fields++)
        add_field(&line, as_json, *fields);
    qd_buffer_text(&line, as_json ? "}\n" : "\n");
    struct pollfd output = {.fd = STDERR_FILENO, .events = POLLOUT};
    if (line.failed || poll(&output, 1, 0) != 1 || write(STDERR_FILENO, line.data, line.size) < 0)
        dropped++;
    qd_arena_close(&arena);
}
