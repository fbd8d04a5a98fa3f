#include "server/metrics.h"

#include "models/registry.h"
#include "runtime/memory.h"
#include "server/http.h"
#include "server/log.h"

#include <inttypes.h>
#include <stdlib.h>

#define COUNT_CODE(constant, name, status) +1 // NOLINT(bugprone-macro-parentheses)
constexpr int CODES = 0 QD_CODES(COUNT_CODE);

static const double bounds[] = {0.0001, 0.0005, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60};

typedef struct {
    uint64_t counts[QD_COUNT(bounds) + 1];
    double sum;
} histogram;

typedef struct {
    uint64_t by_code[CODES];
    histogram duration;
} operation_metrics;

struct qd_metrics {
    histogram queued;
    uint64_t received, sent, elements, clipped;
    operation_metrics operations[]; /* one for each row, and one for requests that match none */
};

qd_metrics *qd_metrics_new() {
    return calloc(1, sizeof(qd_metrics) + (qd_operation_count + 1) * sizeof(operation_metrics));
}

static void observe(histogram *self, double value) {
    size_t bucket = 0;
    while (bucket < QD_COUNT(bounds) && value > bounds[bucket])
        bucket++;
    self->counts[bucket]++;
    self->sum += value;
}

void qd_metrics_count(qd_metrics *metrics, const qd_outcome *outcome) {
    const size_t row = outcome->operation ? (size_t)(outcome->operation - qd_operations) : qd_operation_count;
    metrics->operations[row].by_code[outcome->code]++;
    observe(&metrics->operations[row].duration, outcome->seconds);
    observe(&metrics->queued, outcome->queued_seconds);
    metrics->received += (uint64_t)outcome->received;
    metrics->sent += (uint64_t)outcome->sent;
    for (size_t index = 0; outcome->tensors && index < outcome->tensors->count; index++) {
        const qd_tensor *tensor = &outcome->tensors->items[index];
        metrics->elements += tensor->params ? (uint64_t)qd_shape_count(&tensor->shape) : 0;
        metrics->clipped += (uint64_t)tensor->clipped;
    }
}

static void write_head(qd_buffer *text, const char *name, const char *type, const char *help) {
    qd_buffer_printf(text, "# HELP quantd_%s %s\n# TYPE quantd_%s %s\n", name, help, name, type);
}

/* A name that ends in _total is a counter's. */
static void write_one(qd_buffer *text, const char *name, uint64_t value, const char *help) {
    write_head(text, name, strstr(name, "_total") ? "counter" : "gauge", help);
    qd_buffer_printf(text, "quantd_%s %" PRIu64 "\n", name, value);
}

static void write_histogram(qd_buffer *text, const char *name, const char *label, const histogram *self) {
    const char *comma = *label ? "," : "";
    uint64_t count = 0;
    for (size_t bucket = 0; bucket < QD_COUNT(bounds); bucket++) {
        count += self->counts[bucket];
        qd_buffer_printf(text, "quantd_%s_bucket{%s%sle=\"%g\"} %" PRIu64 "\n", name, label, comma,
                         bounds[bucket], count);
    }
    count += self->counts[QD_COUNT(bounds)];
    qd_buffer_printf(text, "quantd_%s_bucket{%s%sle=\"+Inf\"} %" PRIu64 "\n", name, label, comma, count);
    qd_buffer_printf(text, "quantd_%s_sum{%s} %.9g\nquantd_%s_count{%s} %" PRIu64 "\n", name, label,
                     self->sum, name, label, count);
}

static qd_label label_of(size_t row) {
    qd_label label;
    snprintf(label.text, sizeof label.text, "operation=\"%s\"",
             row < qd_operation_count ? qd_operations[row].name : "none");
    return label;
}

static void write_requests(const qd_metrics *metrics, qd_buffer *text) {
    write_head(text, "requests_total", "counter", "Requests that have ended.");
    for (size_t row = 0; row <= qd_operation_count; row++)
        for (qd_code code = QD_OK; code < (qd_code)CODES; code++)
            if (code == QD_OK || metrics->operations[row].by_code[code])
                qd_buffer_printf(text, "quantd_requests_total{%s,code=\"%s\",status=\"%d\"} %" PRIu64 "\n",
                                 label_of(row).text, qd_code_name(code), qd_code_status(code),
                                 metrics->operations[row].by_code[code]);
    write_head(text, "request_duration_seconds", "histogram",
               "From a request's head to the end of its reply.");
    for (size_t row = 0; row <= qd_operation_count; row++)
        write_histogram(text, "request_duration_seconds", label_of(row).text,
                        &metrics->operations[row].duration);
    write_head(text, "queue_duration_seconds", "histogram", "Time that a request waited for workers.");
    write_histogram(text, "queue_duration_seconds", "", &metrics->queued);
}

void qd_metrics_write(const qd_http *http, qd_buffer *text) {
    const qd_metrics *metrics = http->metrics;
    const qd_service *service = http->service;
    write_head(text, "build_info", "gauge", "The version, and the kernels in use.");
    qd_buffer_printf(text, "quantd_build_info{version=\"" QUANTD_VERSION "\",isa=\"%s\"} 1\n", qd_isa());
    write_requests(metrics, text);
    write_one(text, "received_bytes_total", metrics->received, "Bytes of request bodies.");
    write_one(text, "sent_bytes_total", metrics->sent, "Bytes of reply bodies.");
    write_one(text, "quantized_elements_total", metrics->elements, "Elements that were quantized.");
    write_one(text, "clipped_elements_total", metrics->clipped, "Quantized elements that were saturated.");
    write_one(text, "connections", (uint64_t)http->connections.count, "Open connections.");
    write_one(text, "slow_connections_total", http->connections.cut,
              "Connections closed for moving too slowly.");
    write_one(text, "jobs", (uint64_t)http->jobs, "Requests that wait for a worker or run on one.");
    write_one(text, "workers", (uint64_t)service->executor->threads, "Threads for large jobs.");
    write_one(text, "memory_in_use_bytes", qd_memory_in_use(service->memory), "Memory that requests hold.");
    write_one(text, "memory_budget_bytes", service->memory->budget, "Memory that requests may hold.");
    write_one(text, "shared_memory_bytes", qd_regions_bytes(service->regions), "Memory that clients share.");
    const qd_cache_usage cache = qd_registry_cache_usage(service->registry);
    write_one(text, "model_cache_bytes", cache.bytes, "Memory that cached models hold.");
    write_one(text, "model_cache_hits_total", cache.hits, "Models that were found compiled.");
    write_one(text, "model_cache_misses_total", cache.misses,
              "Models that were read from the store and compiled.");
    write_one(text, "database_up", qd_store_state_of(qd_registry_store(service->registry)) != QD_STORE_AWAY,
              "Whether the database answers.");
    write_one(text, "dropped_log_lines_total", qd_log_dropped(),
              "Log lines that standard error had no room for.");
}
