#include "store/driver.h"
#include "store/schema.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>
#include <time.h>

qd_code qd_begin_read(qd_store *store, qd_transaction **transaction, qd_error *error) {
    return store->driver->begin(store, nullptr, nullptr, transaction, error);
}

qd_code qd_begin_write(qd_store *store, const char *kind, const char *name, qd_transaction **transaction,
                       qd_error *error) {
    return store->driver->begin(store, kind, name, transaction, error);
}

qd_code qd_end(qd_transaction *transaction, qd_code outcome) {
    return transaction->store->driver->end(transaction, outcome);
}

static struct qd_argument next_argument(char type, va_list *arguments) {
    if (type == 'i')
        return (struct qd_argument){type, .integer = va_arg(*arguments, int64_t)};
    if (type == 't') {
        const char *text = va_arg(*arguments, const char *);
        return (struct qd_argument){type, .bytes = {text, strlen(text)}};
    }
    const qd_bytes bytes = va_arg(*arguments, qd_bytes);
    return (struct qd_argument){type, .bytes = {bytes.size ? bytes.data : "", bytes.size}};
}

qd_code qd_query(qd_transaction *transaction, qd_row **row, const char *sql, const char *types, ...) {
    qd_statement statement;
    statement.sql = sql;
    statement.count = (int)strnlen(types, QD_MAX_ARGUMENTS);
    va_list arguments;
    va_start(arguments, types);
    for (int index = 0; index < statement.count; index++)
        statement.arguments[index] = next_argument(types[index], &arguments);
    va_end(arguments);
    return transaction->store->driver->run(transaction, &statement, row);
}

qd_code qd_next_row(qd_transaction *transaction, qd_row **row) {
    return transaction->store->driver->next_row(transaction, row);
}

int64_t qd_column_integer(const qd_row *row, int column) {
    return row->driver->integer(row, column);
}

qd_bytes qd_column_bytes(const qd_row *row, int column) {
    return row->driver->bytes(row, column);
}

char *qd_column_copy(const qd_row *row, int column, qd_arena *arena) {
    const qd_bytes bytes = qd_column_bytes(row, column);
    return bytes.data ? qd_strndup(arena, bytes.data, bytes.size) : nullptr;
}

int64_t qd_store_time() {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

qd_code qd_schema_check(qd_transaction *transaction, int64_t *version) {
    QD_TRY(transaction->store->driver->schema_version(transaction, version));
    if ((uint64_t)*version > QD_COUNT(qd_migrations))
        return qd_fail(transaction->error, QD_FAILED_PRECONDITION,
                       "schema version %" PRId64 " is newer than this quantd's, which is %zu; use a newer "
                       "quantd",
                       *version, QD_COUNT(qd_migrations));
    return QD_OK;
}

static qd_code take_steps(qd_transaction *transaction) {
    int64_t version;
    QD_TRY(qd_schema_check(transaction, &version));
    for (; version < (int64_t)QD_COUNT(qd_migrations); version++)
        QD_TRY(transaction->store->driver->migrate(transaction, qd_migrations[version], version + 1));
    return QD_OK;
}

qd_code qd_schema_update(qd_store *store, qd_error *error) {
    qd_transaction *transaction;
    QD_TRY(qd_begin_write(store, "schema", "", &transaction, error));
    return qd_end(transaction, take_steps(transaction));
}

qd_code qd_announce_delete(qd_transaction *transaction, const char *name) {
    const qd_driver *driver = transaction->store->driver;
    return driver->announce_delete ? driver->announce_delete(transaction, name) : QD_OK;
}

void qd_store_note_delete(const qd_store *store, const char *name) {
    if (store->observer.deleted)
        store->observer.deleted(store->observer.argument, name);
}

qd_store_state qd_store_state_of(const qd_store *store) {
    return store->state;
}

qd_code qd_store_open(const qd_store_settings *settings, qd_store **result, qd_error *error) {
    qd_store *store = nullptr;
    qd_code code = (settings->url ? qd_postgres_open : qd_sqlite_open)(settings, &store, error);
    /* Batches leave half of the connections to other calls. */
    if (code == QD_OK)
        code = qd_committer_start(store, settings->url ? settings->connections / 2 : 1, error);
    if (code == QD_OK)
        *result = store;
    else if (store)
        qd_store_close(store);
    return code;
}

void qd_store_close(qd_store *store) {
    qd_committer_stop(store);
    store->driver->close(store);
}
