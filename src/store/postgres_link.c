/* One connection, in libpq's pipeline mode, so that several statements share a round trip. */
#include "base/buffer.h"
#include "store/postgres.h"

#include <endian.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

constexpr int BYTEA_OID = 17;
constexpr int INT8_OID = 20;
constexpr int TEXT_OID = 25;
constexpr int LARGEST_VALUE = 1000000000; /* as in SQLite */
constexpr int OLDEST_SERVER = 140000;

/* Whatever the server's defaults are: a commit waits for the disk, a daemon that has died or frozen soon
 * loses its locks, a plan that was made while a table was small still uses its index, and large values are
 * compressed with lz4 where the server has it, since its own method takes longer than all else in a write. */
static const char session_settings[] =
    "SELECT set_config(name, value, false) FROM (VALUES"
    " ('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on')),"
    " ('idle_in_transaction_session_timeout', '15s'), ('lock_timeout', '20s'),"
    " ('client_connection_check_interval', '500ms'), ('tcp_user_timeout', '15s'),"
    " ('tcp_keepalives_idle', '5'), ('tcp_keepalives_interval', '2'), ('tcp_keepalives_count', '5'),"
    " ('enable_seqscan', 'off'), ('enable_sort', 'off'), ('enable_mergejoin', 'off'),"
    " ('enable_hashjoin', 'off'), ('jit', 'off')) AS wanted (name, value)"
    " UNION ALL SELECT set_config(name, 'lz4', false) FROM pg_settings"
    " WHERE name = 'default_toast_compression' AND 'lz4' = ANY (enumvals)";

static thread_local const atomic_bool *is_cancelled;

void qd_store_heed(const atomic_bool *flag) {
    is_cancelled = flag;
}

qd_code qd_postgres_may_wait(const qd_postgres *store, qd_error *error) {
    if (is_cancelled && *is_cancelled)
        return qd_fail(error, QD_CANCELED, "the request was cancelled");
    if (store->is_silent && !qd_watcher_is_caller(store))
        return qd_fail(error, QD_UNAVAILABLE, "the database is away: it does not answer");
    return QD_OK;
}

void qd_link_close(qd_link *link) {
    PQfinish(link->connection);
    link->connection = nullptr;
    link->unanswered = 0;
    link->queued = 0;
    for (qd_prepared *known = link->statements; known; known = known->next)
        known->is_prepared = false;
}

void qd_link_free(qd_link *link) {
    qd_link_close(link);
    for (qd_prepared *known = link->statements, *next; known; known = next) {
        next = known->next;
        PQclear(known->result);
        free(known);
    }
}

static qd_code close_on_failure(qd_link *link, qd_code code) {
    if (code != QD_OK)
        qd_link_close(link);
    return code;
}

static qd_code lose(qd_link *link, const char *reason) {
    link->was_lost = true;
    qd_error_set(link->base.error, QD_UNAVAILABLE, "the database is away: %.*s", (int)strcspn(reason, "\n"),
                 reason);
    qd_link_close(link);
    return QD_UNAVAILABLE;
}

static qd_code check(qd_link *link, bool succeeded) {
    return succeeded ? QD_OK : lose(link, PQerrorMessage(link->connection));
}

/* By the start of the SQLSTATE; the first that fits. */
static const struct {
    const char *state;
    qd_code code;
} refusals[] = {
    {"22021", QD_INVALID_ARGUMENT}, /* text that is not UTF-8 */
    {"25006", QD_UNAVAILABLE},      /* it has become read-only */
    {"40", QD_UNAVAILABLE},         /* it rolled back */
    {"53", QD_RESOURCE_EXHAUSTED},  /* its disk or memory */
    {"54", QD_TOO_LARGE},           /* one of its limits */
    {"55P03", QD_UNAVAILABLE},      /* lock_timeout */
    {"57", QD_UNAVAILABLE},         /* an operator */
    {"", QD_INTERNAL},
};

static qd_code explain(qd_link *link, const PGresult *result) {
    const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    const char *severity = PQresultErrorField(result, PG_DIAG_SEVERITY_NONLOCALIZED);
    const char *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
    if (!state || !severity || !message || strcmp(severity, "ERROR") != 0)
        return lose(link, message ? message : PQresultErrorMessage(result));
    size_t row = 0;
    while (strncmp(state, refusals[row].state, strlen(refusals[row].state)) != 0)
        row++;
    return close_on_failure(
        link, qd_fail(link->base.error, refusals[row].code, "the database refused: %s", message));
}

/* Sends and receives what the socket allows, once it allows anything. */
static qd_code move_bytes(qd_link *link) {
    const int unsent = PQflush(link->connection);
    QD_TRY(check(link, unsent >= 0));
    struct pollfd socket = {.fd = PQsocket(link->connection), .events = unsent ? POLLIN | POLLOUT : POLLIN};
    for (int waited = 0; poll(&socket, 1, QD_GLANCE_MILLISECONDS) <= 0; waited += QD_GLANCE_MILLISECONDS) {
        /* The end of an answer can lie in the TLS library, where poll does not see it. */
        QD_TRY(check(link, PQconsumeInput(link->connection)));
        if (!PQisBusy(link->connection))
            return QD_OK;
        const qd_postgres *store = (const qd_postgres *)link->base.store;
        QD_TRY(close_on_failure(link, qd_postgres_may_wait(store, link->base.error)));
        if (waited >= link->patience)
            return close_on_failure(
                link, qd_fail(link->base.error, QD_UNAVAILABLE, "the database is away: it does not answer"));
    }
    return check(link, PQconsumeInput(link->connection));
}

static qd_code read_answers(qd_link *link, PGresult **last) {
    while (link->unanswered > 0) {
        while (PQisBusy(link->connection))
            QD_TRY(move_bytes(link));
        PGresult *result = PQgetResult(link->connection);
        if (!result) { /* between two statements */
            QD_TRY(check(link, PQstatus(link->connection) == CONNECTION_OK));
        } else if (PQresultStatus(result) == PGRES_PIPELINE_SYNC) {
            link->unanswered--;
            PQclear(result);
        } else {
            PQclear(*last);
            *last = result;
            const ExecStatusType status = PQresultStatus(result);
            if (status != PGRES_COMMAND_OK && status != PGRES_TUPLES_OK && status != PGRES_EMPTY_QUERY)
                return explain(link, result);
        }
    }
    return QD_OK;
}

qd_code qd_link_wait(qd_link *link, PGresult **last) {
    QD_TRY(check(link, PQpipelineSync(link->connection)));
    link->unanswered++;
    link->queued = 0;
    PGresult *result = nullptr;
    const qd_code code = read_answers(link, &result);
    if (code == QD_OK && last)
        *last = result;
    else
        PQclear(result);
    return code;
}

void qd_link_post(qd_link *link) {
    link->unanswered++;
    if (!PQpipelineSync(link->connection) || PQflush(link->connection) != 0)
        qd_link_close(link);
}

qd_code qd_link_send_once(qd_link *link, const char *sql) {
    return check(link, link->connection && PQsendQueryParams(link->connection, sql, 0, nullptr, nullptr,
                                                             nullptr, nullptr, 1));
}

static qd_code find_statement(qd_link *link, const char *sql, qd_prepared **result) {
    int count = 0;
    for (*result = link->statements; *result; *result = (*result)->next, count++)
        if ((*result)->sql == sql)
            return QD_OK;
    *result = malloc(sizeof **result);
    if (!*result)
        return qd_fail(link->base.error, QD_RESOURCE_EXHAUSTED, "there is no memory for the store");
    **result = (qd_prepared){.row = {link->base.store->driver}, .next = link->statements, .sql = sql};
    snprintf((*result)->name, sizeof(*result)->name, "%d", count);
    link->statements = *result;
    return QD_OK;
}

/* Each ? becomes $1, $2 and so on. */
static qd_code prepare(qd_link *link, const qd_statement *statement, qd_prepared *prepared) {
    Oid types[QD_MAX_ARGUMENTS];
    for (int index = 0; index < statement->count; index++) {
        const char type = statement->arguments[index].type;
        types[index] = type == 'i' ? INT8_OID : type == 't' ? TEXT_OID : BYTEA_OID;
    }
    qd_arena arena = {};
    qd_buffer sql = {.arena = &arena};
    int count = 0;
    for (const char *at = statement->sql; *at; at++) {
        if (*at == '?')
            qd_buffer_printf(&sql, "$%d", ++count);
        else
            qd_buffer_add(&sql, at, 1);
    }
    qd_code code = qd_buffer_finish(&sql, link->base.error);
    if (code == QD_OK)
        code =
            check(link, PQsendPrepare(link->connection, prepared->name, sql.data, statement->count, types));
    qd_arena_close(&arena);
    prepared->is_prepared = code == QD_OK;
    return code;
}

qd_code qd_link_send(qd_link *link, const qd_statement *statement, qd_prepared **prepared) {
    QD_TRY(check(link, link->connection != nullptr));
    QD_TRY(find_statement(link, statement->sql, prepared));
    if (!(*prepared)->is_prepared)
        QD_TRY(prepare(link, statement, *prepared));
    uint64_t integers[QD_MAX_ARGUMENTS];
    const char *values[QD_MAX_ARGUMENTS];
    int sizes[QD_MAX_ARGUMENTS], is_binary[QD_MAX_ARGUMENTS];
    for (int index = 0; index < statement->count; index++) {
        const struct qd_argument *argument = &statement->arguments[index];
        integers[index] = htobe64((uint64_t)argument->integer);
        const qd_bytes bytes = argument->type == 'i' ? (qd_bytes){&integers[index], 8} : argument->bytes;
        if (bytes.size > LARGEST_VALUE)
            return qd_fail(link->base.error, QD_TOO_LARGE, "the store takes at most %d bytes in one piece",
                           LARGEST_VALUE);
        values[index] = bytes.data;
        sizes[index] = (int)bytes.size;
        is_binary[index] = 1;
        link->queued += bytes.size;
    }
    return check(link, PQsendQueryPrepared(link->connection, (*prepared)->name, statement->count, values,
                                           sizes, is_binary, 1));
}

static void ignore_notice(void *, const PGresult *) {
}

static qd_code check_server(const qd_link *link) {
    const char *encoding = PQparameterStatus(link->connection, "server_encoding");
    if (PQserverVersion(link->connection) < OLDEST_SERVER)
        return qd_fail(link->base.error, QD_FAILED_PRECONDITION,
                       "the server is PostgreSQL %d; quantd needs %d or newer",
                       PQserverVersion(link->connection) / 10000, OLDEST_SERVER / 10000);
    if (!encoding || strcmp(encoding, "UTF8") != 0)
        return qd_fail(link->base.error, QD_FAILED_PRECONDITION,
                       "the database's encoding is %s; create one with ENCODING 'UTF8'",
                       encoding ? encoding : "unknown");
    return QD_OK;
}

qd_code qd_link_open(qd_link *link) {
    const qd_postgres *store = (const qd_postgres *)link->base.store;
    QD_TRY(qd_postgres_may_wait(store, link->base.error));
    /* The URL outranks what stands before it, but not what follows. */
    const char *const keys[] = {"connect_timeout",      "tcp_user_timeout",          "keepalives_idle",
                                "keepalives_interval",  "fallback_application_name", "dbname",
                                "target_session_attrs", "client_encoding",           nullptr};
    const char *const values[] = {"3",        "10000",      "5",    "2",    "quantd",
                                  store->url, "read-write", "UTF8", nullptr};
    link->connection = PQconnectdbParams(keys, values, true);
    QD_TRY(check(link, PQstatus(link->connection) == CONNECTION_OK));
    PQsetNoticeReceiver(link->connection, ignore_notice, nullptr);
    QD_TRY(close_on_failure(link, check_server(link)));
    QD_TRY(
        check(link, PQsetnonblocking(link->connection, true) == 0 && PQenterPipelineMode(link->connection)));
    QD_TRY(qd_link_send_once(link, session_settings));
    return qd_link_wait(link, nullptr);
}

static bool has_bad_port(const PQconninfoOption *options) {
    for (const PQconninfoOption *option = options; option->keyword; option++)
        if (strcmp(option->keyword, "port") == 0 && option->val &&
            option->val[strspn(option->val, "0123456789,")])
            return true;
    return false;
}

/* libpq quotes a URL that it cannot read. And where a password has a bare @ or /, it takes the rest for a
 * host, port or database, and names those when it cannot connect. */
qd_code qd_store_check_url(const char *url, qd_error *error) {
    if (strncmp(url, "postgresql://", 13) != 0 && strncmp(url, "postgres://", 11) != 0)
        return qd_invalid(error, "database must be a URL that starts with postgresql://");
    const char *authority = strchr(url, '/') + 2, *last_at = strrchr(authority, '@');
    char *reason = nullptr;
    PQconninfoOption *options = PQconninfoParse(url, &reason);
    const bool is_sound =
        options && !has_bad_port(options) && (!last_at || last_at == strpbrk(authority, "@/?"));
    PQconninfoFree(options);
    PQfreemem(reason);
    if (is_sound)
        return QD_OK;
    return qd_invalid(error,
                      "database is a malformed URL (not shown, since it may hold a password). After "
                      "postgresql:// comes [USER[:PASSWORD]@]HOST[:PORT]/NAME[?PARAMETER=VALUE&...], with "
                      "libpq's parameters; write @ / ? & %% in a value as %%40 %%2F %%3F %%26 %%25");
}
