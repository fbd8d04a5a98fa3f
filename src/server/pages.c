#include "server/pages.h"

#include "server/openapi.h"

struct qd_page {
    const char *path;
    const char *content_type;
    qd_permission permission;
    qd_code (*write)(const qd_http *http, qd_buffer *text, qd_error *error);
};

static qd_code write_health(const qd_http *, qd_buffer *text, qd_error *error) {
    qd_buffer_text(text, "ok\n");
    return qd_buffer_finish(text, error);
}

static qd_code write_readiness(const qd_http *http, qd_buffer *text, qd_error *error) {
    if (http->is_draining)
        return qd_fail(error, QD_UNAVAILABLE, "the daemon is shutting down");
    return write_health(http, text, error);
}

static qd_code write_openapi(const qd_http *, qd_buffer *text, qd_error *error) {
    return qd_openapi_write(text, error);
}

static qd_code write_metrics(const qd_http *http, qd_buffer *text, qd_error *error) {
    qd_metrics_write(http, text);
    return qd_buffer_finish(text, error);
}

static const qd_page pages[] = {
    {"/healthz", "text/plain", QD_ANYBODY, write_health},
    {"/readyz", "text/plain", QD_ANYBODY, write_readiness},
    {"/metrics", "text/plain; version=0.0.4", QD_READER, write_metrics},
    {"/openapi.json", "application/json", QD_READER, write_openapi},
};

const qd_page *qd_page_find(const qd_head *head) {
    for (const qd_page *page = pages; page < pages + QD_COUNT(pages); page++)
        if (strcmp(page->path, head->path) == 0 && strcmp(head->verb, "GET") == 0)
            return page;
    return nullptr;
}

qd_permission qd_page_permission(const qd_page *page) {
    return page->permission;
}

qd_code qd_page_response(const qd_page *page, const qd_http *http, qd_response *reply, qd_error *error) {
    qd_arena arena = {};
    qd_buffer text = {.arena = &arena};
    const qd_code code = page->write(http, &text, error);
    if (code == QD_OK)
        *reply = qd_response_of_text(page->content_type, &text);
    qd_arena_close(&arena);
    return code;
}
