#include "server/record.h"

#include "server/log.h"

#include <nettle/base16.h>

static bool is_plain(const char *id, size_t capacity) {
    const size_t length = strspn(id, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_.:=/+");
    return length > 0 && length < capacity && !id[length];
}

void qd_record_begin(qd_record *record, qd_http *http, const qd_head *head) {
    const char *given = qd_header(head->connection, "X-Request-Id");
    const uint64_t number = __builtin_bswap64(++http->last_request_id);
    if (given && is_plain(given, sizeof record->id))
        memcpy(record->id, given, strlen(given));
    else
        base16_encode_update(record->id, sizeof number, (const uint8_t *)&number);
    memcpy(record->path, head->path, strnlen(head->path, sizeof record->path - 1));
    record->began_ns = uv_hrtime();
}

void qd_record_end(qd_record *record, qd_http *http, const char *fault) {
    qd_outcome *outcome = &record->outcome;
    outcome->seconds = (double)(uv_hrtime() - record->began_ns) * 1e-9;
    qd_metrics_count(http->metrics, outcome);
    const qd_operation *operation = outcome->operation;
    const bool is_notable = outcome->code != QD_OK || (operation && operation->writes);
    const qd_log_level level = fault ? QD_ERROR : is_notable ? QD_INFO : QD_DEBUG;
    if (!qd_log_wants(level))
        return;
    qd_log(level, fault ? fault : "request", {"request_id", .text = record->id},
           {"operation", .text = operation ? operation->name : "none"}, {"path", .text = record->path},
           {"user", .text = record->user}, {"code", .text = qd_code_name(outcome->code)},
           {"status", .number = qd_code_status(outcome->code)},
           {"milliseconds", .number = (double)(int64_t)(outcome->seconds * 1e6) / 1e3},
           {"received_bytes", .number = (double)outcome->received},
           {"sent_bytes", .number = (double)outcome->sent});
}
