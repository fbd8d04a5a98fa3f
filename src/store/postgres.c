/* Transactions on PostgreSQL, from a pool of connections that are opened as they are needed. */
#include "store/postgres.h"

#include "base/buffer.h"
#include "store/directory.h"

#include <stdlib.h>
#include <time.h>
#include <xxhash.h>

/* above lock_timeout. The watcher notices a silent server much sooner. */
constexpr int PATIENCE_MILLISECONDS = 30000;
constexpr int MOST_QUEUED = 1 << 20;
constexpr int SWOLLEN_BYTES = 8 << 20;

/* Where the words of schema.h differ. */
static const struct {
    const char *word, *translation;
} dialect[] = {
    {" INTEGER", " BIGINT"}, {" TEXT", " TEXT COLLATE \"C\""}, {" BLOB", " BYTEA"}, {" WITHOUT ROWID", ""}};

static void wait_briefly(qd_postgres *store) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    const long nanoseconds = until.tv_nsec + QD_GLANCE_MILLISECONDS * 1000000L;
    until = (struct timespec){until.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
    pthread_cond_timedwait(&store->link_is_idle, &store->lock, &until);
}

static qd_code take_link(qd_postgres *store, qd_link **link, qd_error *error) {
    *link = &store->listener;
    if (qd_watcher_is_caller(store))
        return QD_OK;
    pthread_mutex_lock(&store->lock);
    qd_code code;
    while ((code = qd_postgres_may_wait(store, error)) == QD_OK && !store->idle)
        wait_briefly(store);
    if (code == QD_OK) {
        *link = store->idle;
        store->idle = store->idle->next_idle;
    }
    pthread_mutex_unlock(&store->lock);
    return code;
}

static void give_back(qd_postgres *store, qd_link *link) {
    for (qd_prepared *known = link->statements; known; known = known->next) {
        PQclear(known->result);
        known->result = nullptr;
    }
    if (link == &store->listener)
        return;
    /* libpq's buffers never shrink, so a connection that has carried a large value is not kept. */
    if (link->is_swollen)
        qd_link_close(link);
    link->is_swollen = false;
    pthread_mutex_lock(&store->lock);
    link->next_idle = store->idle;
    store->idle = link;
    pthread_mutex_unlock(&store->lock);
    pthread_cond_signal(&store->link_is_idle);
}

void qd_postgres_close_idle(qd_postgres *store) {
    pthread_mutex_lock(&store->lock);
    for (qd_link *link = store->idle; link; link = link->next_idle)
        qd_link_close(link);
    pthread_mutex_unlock(&store->lock);
}

static qd_code next_row(qd_transaction *, qd_row **row) {
    qd_prepared *rows = (qd_prepared *)*row;
    if (++rows->at >= PQntuples(rows->result))
        *row = nullptr;
    return QD_OK;
}

static qd_code send_statement(qd_link *link, const qd_statement *statement, qd_row **row) {
    qd_prepared *prepared;
    QD_TRY(qd_link_send(link, statement, &prepared));
    link->is_swollen |= link->queued > SWOLLEN_BYTES;
    if (!row)
        return link->has_begun && link->queued < MOST_QUEUED ? QD_OK : qd_link_wait(link, nullptr);
    PQclear(prepared->result);
    prepared->result = nullptr;
    QD_TRY(qd_link_wait(link, &prepared->result));
    link->is_swollen |= PQresultMemorySize(prepared->result) > SWOLLEN_BYTES;
    prepared->at = -1;
    *row = &prepared->row;
    return next_row(&link->base, row);
}

/* A writer holds its lock, so each statement is to see what the last holder committed. */
static qd_code send_first(qd_link *link, const qd_statement *statement, qd_row **row) {
    QD_TRY(qd_link_send_once(link, link->writes ? "BEGIN ISOLATION LEVEL READ COMMITTED"
                                                : "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"));
    return send_statement(link, statement, row);
}

/* BEGIN travels with the first statement. If a connection from the pool turns out to have died, nothing has
 * happened yet, and a new one takes over. */
static qd_code run_first(qd_link *link, const qd_statement *statement, qd_row **row) {
    const bool is_listener = link == &((qd_postgres *)link->base.store)->listener;
    if (link->connection || is_listener) {
        link->was_lost = false;
        const qd_code code = send_first(link, statement, row);
        if (!link->was_lost || is_listener)
            return code;
    }
    QD_TRY(qd_link_open(link));
    return send_first(link, statement, row);
}

static qd_code run(qd_transaction *transaction, const qd_statement *statement, qd_row **row) {
    qd_link *link = (qd_link *)transaction;
    const qd_code code =
        link->has_begun ? send_statement(link, statement, row) : run_first(link, statement, row);
    link->has_begun = true;
    return code;
}

static qd_code begin(qd_store *store, const char *kind, const char *name, qd_transaction **transaction,
                     qd_error *error) {
    qd_link *link;
    QD_TRY(take_link((qd_postgres *)store, &link, error));
    link->base.error = error;
    link->has_begun = false;
    link->writes = kind != nullptr;
    *transaction = &link->base;
    if (!kind)
        return QD_OK;
    /* Daemons of different releases must agree on this key. Names that collide merely take turns. */
    const uint64_t key = XXH64(name, strlen(name), XXH64(kind, strlen(kind), 0));
    const qd_code code = qd_execute(*transaction, "SELECT pg_advisory_xact_lock(?)", "i", (int64_t)key);
    return code == QD_OK ? QD_OK : qd_end(*transaction, code);
}

static qd_code commit(qd_link *link) {
    QD_TRY(qd_link_send_once(link, "COMMIT"));
    const qd_code code = qd_link_wait(link, nullptr);
    if (code == QD_UNAVAILABLE) /* clients look for these words, which docs/interface.md promises */
        qd_error_prefix(link->base.error, "the write may or may not have been stored");
    return code;
}

static qd_code end(qd_transaction *transaction, qd_code outcome) {
    qd_link *link = (qd_link *)transaction;
    qd_error ignored;
    if (link->writes && outcome == QD_OK) {
        outcome = commit(link);
    } else if (link->connection && link->has_begun) {
        link->base.error = &ignored;
        const bool is_queued = qd_link_send_once(link, "ROLLBACK") == QD_OK;
        if (is_queued &&
            link->writes) /* a statement may yet fail, and the next caller is not to hear of it */
            qd_link_wait(link, nullptr);
        else if (is_queued)
            qd_link_post(link);
    }
    link->base.error = nullptr;
    give_back((qd_postgres *)transaction->store, link);
    return outcome;
}

static qd_bytes column_bytes(const qd_row *row, int column) {
    const qd_prepared *rows = (const qd_prepared *)row;
    return (qd_bytes){PQgetvalue(rows->result, rows->at, column),
                      (size_t)PQgetlength(rows->result, rows->at, column)};
}

/* A boolean or an integer of any width, with its highest byte first. */
static int64_t column_integer(const qd_row *row, int column) {
    const qd_bytes bytes = column_bytes(row, column);
    const uint8_t *data = bytes.data;
    uint64_t value = bytes.size && data[0] >= 0x80 ? UINT64_MAX : 0;
    for (size_t index = 0; index < bytes.size; index++)
        value = value << 8 | data[index];
    return (int64_t)value;
}

/* The table is made only if it is missing, so that a role that may not create tables can use them. */
static qd_code schema_version(qd_transaction *transaction, int64_t *version) {
    qd_row *row;
    QD_TRY(qd_query(transaction, &row,
                    "SELECT 1 FROM pg_tables WHERE tablename = 'quantd_schema'"
                    " AND schemaname = current_schema()",
                    ""));
    if (!row)
        QD_TRY(qd_execute(transaction, "CREATE TABLE quantd_schema (version BIGINT PRIMARY KEY)", ""));
    QD_TRY(qd_query(transaction, &row, "SELECT coalesce(max(version), 0) FROM quantd_schema", ""));
    *version = qd_column_integer(row, 0);
    return QD_OK;
}

static void translate(const char *step, qd_buffer *sql) {
    while (*step) {
        size_t row = 0;
        while (row < QD_COUNT(dialect) && strncmp(step, dialect[row].word, strlen(dialect[row].word)) != 0)
            row++;
        if (row < QD_COUNT(dialect)) {
            qd_buffer_text(sql, dialect[row].translation);
            step += strlen(dialect[row].word);
        } else {
            qd_buffer_add(sql, step++, 1);
        }
    }
}

static qd_code migrate(qd_transaction *transaction, const char *step, int64_t version) {
    qd_arena arena = {};
    qd_buffer sql = {.arena = &arena};
    qd_buffer_text(&sql, "DO $$BEGIN "); /* a pipeline takes one statement at a time */
    translate(step, &sql);
    qd_buffer_text(&sql, " END$$");
    qd_code code = qd_buffer_finish(&sql, transaction->error);
    if (code == QD_OK)
        code = qd_link_send_once((qd_link *)transaction, sql.data);
    qd_arena_close(&arena);
    QD_TRY(code);
    return qd_execute(transaction, "INSERT INTO quantd_schema VALUES (?)", "i", version);
}

static qd_code announce_delete(qd_transaction *transaction, const char *name) {
    return qd_execute(transaction, "SELECT pg_notify('" QD_DELETES_CHANNEL "', ?)", "t", name);
}

static void close_store(qd_store *base) {
    qd_postgres *store = (qd_postgres *)base;
    qd_watcher_stop(store);
    for (int index = 0; index < store->link_count; index++)
        qd_link_free(&store->links[index]);
    free(store);
}

static const qd_driver driver = {
    begin,           end,        run, next_row, column_integer, column_bytes, schema_version, migrate,
    announce_delete, close_store};

qd_code qd_postgres_open(const qd_store_settings *settings, qd_store **result, qd_error *error) {
    QD_TRY(qd_store_check_url(settings->url, error));
    if (settings->directory)
        QD_TRY(qd_directory_create(settings->directory, error));
    qd_postgres *store = malloc(sizeof *store + (size_t)settings->connections * sizeof(qd_link));
    if (!store)
        return qd_fail(error, QD_RESOURCE_EXHAUSTED, "there is no memory for the store");
    *store = (qd_postgres){.base = {.driver = &driver, .observer = settings->observer},
                           .url = settings->url,
                           .report = settings->report,
                           .lock = PTHREAD_MUTEX_INITIALIZER,
                           .link_is_idle = PTHREAD_COND_INITIALIZER,
                           .link_count = settings->connections};
    for (qd_link *link = store->links; link < store->links + store->link_count; link++) {
        *link = (qd_link){
            .base.store = &store->base, .patience = PATIENCE_MILLISECONDS, .next_idle = store->idle};
        store->idle = link;
    }
    *result = &store->base;
    QD_TRY(qd_schema_update(&store->base, error));
    return qd_watcher_start(store, error);
}
