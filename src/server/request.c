#include "server/request.h"

#include "formats/message.h"
#include "server/negotiate.h"

#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

int64_t qd_body_size(struct MHD_Connection *connection) {
    if (qd_header(connection, MHD_HTTP_HEADER_TRANSFER_ENCODING))
        return -1;
    const char *length = qd_header(connection, MHD_HTTP_HEADER_CONTENT_LENGTH);
    return length ? QD_MAX(strtoll(length, nullptr, 10), 0) : 0;
}

/* libmicrohttpd keeps a space before the colon in a header's name, and adds a folded line to it. */
static enum MHD_Result count_framing(void *count, enum MHD_ValueKind, const char *name, const char *) {
    static const char *const framing[] = {MHD_HTTP_HEADER_CONTENT_LENGTH, MHD_HTTP_HEADER_TRANSFER_ENCODING};
    for (size_t index = 0; index < QD_COUNT(framing); index++)
        if (strncasecmp(name, framing[index], strlen(framing[index])) == 0)
            *(int *)count += strcasecmp(name, framing[index]) == 0 ? 1 : 2;
    return MHD_YES;
}

qd_code qd_request_check_framing(struct MHD_Connection *connection, qd_error *error) {
    int count = 0;
    MHD_get_connection_values(connection, MHD_HEADER_KIND, count_framing, &count);
    if (count > 1)
        return qd_invalid(error, "give one Content-Length or one Transfer-Encoding, on one line and with no "
                                 "space before its colon");
    const char *encoding = qd_header(connection, MHD_HTTP_HEADER_TRANSFER_ENCODING);
    if (encoding && strcasecmp(encoding, "chunked") != 0)
        return qd_invalid(error, "Transfer-Encoding is \"%.64s\"; it must be chunked", encoding);
    return QD_OK;
}

static qd_code decode(qd_context *context, const char *text, size_t length, const char **decoded) {
    char *copy = qd_strndup(&context->arena, text, length);
    if (!copy)
        return qd_no_room(&context->arena, &context->error);
    const size_t size = MHD_http_unescape(copy);
    *decoded = copy;
    return size == strlen(copy) ? QD_OK
                                : qd_invalid(&context->error, "the URL holds %%00, which no field may");
}

static qd_code set_encoded(qd_call *call, const char *path, size_t path_length, const char *value,
                           size_t value_length) {
    QD_TRY(decode(&call->context, path, path_length, &path));
    QD_TRY(decode(&call->context, value, value_length, &value));
    return qd_call_set(call, path, value);
}

/* Compares a path with a route. With a call, also sets the fields that the route's {segments} name. */
static qd_code match(const char *route, const char *path, qd_call *call) {
    while (*route) {
        if (*route != '{') {
            if (*route++ != *path++)
                return QD_NOT_FOUND;
            continue;
        }
        const size_t name_length = strcspn(++route, "}"), length = strcspn(path, "/");
        if (length == 0)
            return QD_NOT_FOUND;
        if (call)
            QD_TRY(set_encoded(call, route, name_length, path, length));
        route += name_length + 1;
        path += length;
    }
    return *path ? QD_NOT_FOUND : QD_OK;
}

static bool asks_by_rpc(const qd_head *head) {
    return strncmp(head->path, QD_RPC_PREFIX, strlen(QD_RPC_PREFIX)) == 0;
}

qd_code qd_request_route(const qd_head *head, const qd_operation **operation, qd_error *error) {
    const bool is_rpc = asks_by_rpc(head);
    char verbs[64] = "";
    for (const qd_operation *row = qd_operations; row < qd_operations + qd_operation_count; row++) {
        if (is_rpc ? strcmp(row->name, head->path + strlen(QD_RPC_PREFIX)) != 0
                   : match(row->route, head->path, nullptr) != QD_OK)
            continue;
        const char *verb = is_rpc ? "POST" : row->verb;
        if (strcmp(verb, head->verb) == 0) {
            *operation = row;
            return QD_OK;
        }
        snprintf(verbs + strlen(verbs), sizeof verbs - strlen(verbs), "%s%s", *verbs ? " or " : "", verb);
    }
    if (*verbs)
        return qd_fail(error, QD_NOT_FOUND, "%.300s takes %s, not %.16s", head->path, verbs, head->verb);
    return qd_fail(error, QD_NOT_FOUND,
                   "there is no route %.300s; /openapi.json lists them, and a / in a name is "
                   "written %%2F",
                   head->path);
}

static enum MHD_Result set_query_field(void *argument, enum MHD_ValueKind, const char *key,
                                       const char *value) {
    qd_call *call = argument;
    if (!*key && !value)
        return MHD_YES; /* a stray & */
    return set_encoded(call, key, strlen(key), value ? value : "", value ? strlen(value) : 0) == QD_OK;
}

/* If-Match: "3" says what if_version=3 says, and If-None-Match: * what if_version=0 says. */
static qd_code set_precondition(qd_call *call, struct MHD_Connection *connection) {
    if (!call->operation->writes)
        return QD_OK;
    const char *tag = qd_header(connection, MHD_HTTP_HEADER_IF_MATCH);
    const char *excluded = qd_header(connection, MHD_HTTP_HEADER_IF_NONE_MATCH);
    qd_error *error = &call->context.error;
    if ((tag || excluded) && !qd_field_named(call->request, "if_version"))
        return qd_invalid(error, "%s takes no If-Match or If-None-Match", call->operation->name);
    if (excluded && (tag || strcmp(excluded, "*") != 0))
        return qd_invalid(error, "on a write, If-None-Match must be * and stand without If-Match");
    if (!tag)
        return excluded ? qd_call_set(call, "if_version", "0") : QD_OK;
    const bool is_quoted = *tag == '"';
    const size_t digits = strspn(tag + is_quoted, "0123456789");
    if (digits == 0 || strcmp(tag + is_quoted + digits, is_quoted ? "\"" : "") != 0)
        return qd_invalid(error, "If-Match is %.64s; it must be one ETag, such as \"3\"", tag);
    return set_encoded(call, "if_version", strlen("if_version"), tag + is_quoted, digits);
}

qd_code qd_request_deadline(const qd_head *head, uint64_t now, uint64_t *deadline, qd_error *error) {
    const char *timeout = qd_header(head->connection, "Connect-Timeout-Ms");
    if (!timeout)
        return QD_OK;
    const size_t digits = strspn(timeout, "0123456789");
    if (digits == 0 || digits > 10 || timeout[digits])
        return qd_invalid(error, "Connect-Timeout-Ms is \"%.64s\"; it must be a number of at most 10 digits",
                          timeout);
    *deadline = now + strtoull(timeout, nullptr, 10);
    return QD_OK;
}

qd_code qd_request_open(qd_call *call, const qd_service *service, const qd_operation *operation,
                        const qd_head *head) {
    struct MHD_Connection *connection = head->connection;
    qd_error *error = &call->context.error;
    qd_envelope envelope = {.is_rpc = asks_by_rpc(head), .body_size = qd_body_size(connection)};
    QD_TRY(qd_negotiate(operation, qd_header(connection, MHD_HTTP_HEADER_CONTENT_TYPE),
                        qd_header(connection, MHD_HTTP_HEADER_CONTENT_ENCODING),
                        qd_header(connection, MHD_HTTP_HEADER_ACCEPT), &envelope, error));
    QD_TRY(qd_call_init(call, service, operation, &envelope));
    if (!envelope.is_rpc)
        QD_TRY(match(operation->route, head->path, call));
    MHD_get_connection_values(connection, MHD_GET_ARGUMENT_KIND, set_query_field, call);
    QD_TRY(error->code);
    return set_precondition(call, connection);
}
