#include "store/database.h"

#include "store/directory.h"
#include "store/schema.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    BUSY_MILLISECONDS = 5000 /* for another program, such as a backup, that holds the file */
};

struct prepared {
    struct prepared *next;
    const char *sql;
    sqlite3_stmt *statement;
};

/* A connection, which is in a transaction while a caller holds it. */
struct qd_transaction {
    qd_store *store;
    sqlite3 *connection;
    struct prepared *statements;
    qd_error *error;
    qd_transaction *next_idle;
};

struct qd_store {
    char path[PATH_MAX];
    int directory;
    pthread_mutex_t writer_lock, readers_lock;
    qd_transaction *writer, *idle_readers;
};

/* Gives the error for what SQLite has just returned. SQLite forgets the errno of a write that fails in a
 * commit, so it is read here, and callers clear it beforehand. */
static qd_code explain(const qd_transaction *transaction, int result) {
    const bool refused = result == SQLITE_IOERR && (errno == ENOSPC || errno == EDQUOT || errno == EFBIG);
    if (result == SQLITE_FULL || refused)
        return qd_fail(transaction->error, QD_RESOURCE_EXHAUSTED,
                       "the disk that holds the data directory is full, so nothing was written");
    if (result == SQLITE_NOMEM)
        return qd_fail(transaction->error, QD_RESOURCE_EXHAUSTED, "there is no memory for the store");
    return qd_fail(transaction->error, result == SQLITE_BUSY ? QD_UNAVAILABLE : QD_INTERNAL,
                   "the store failed: %s", sqlite3_errstr(result));
}

static qd_code check(const qd_transaction *transaction, int result) {
    return result == SQLITE_OK ? QD_OK : explain(transaction, result);
}

static qd_code run_script(qd_transaction *transaction, const char *sql) {
    errno = 0;
    return check(transaction, sqlite3_exec(transaction->connection, sql, NULL, NULL, NULL));
}

static qd_code prepare(qd_transaction *transaction, const char *sql, sqlite3_stmt **statement) {
    for (const struct prepared *known = transaction->statements; known; known = known->next) {
        if (known->sql == sql) {
            *statement = known->statement;
            sqlite3_reset(*statement);
            return QD_OK;
        }
    }
    QD_TRY(check(transaction, sqlite3_prepare_v2(transaction->connection, sql, -1, statement, NULL)));
    struct prepared *added = malloc(sizeof *added);
    if (!added) {
        sqlite3_finalize(*statement);
        return explain(transaction, SQLITE_NOMEM);
    }
    *added = (struct prepared){transaction->statements, sql, *statement};
    transaction->statements = added;
    return QD_OK;
}

static int bind(sqlite3_stmt *statement, int position, char type, va_list *arguments) {
    if (type == 't')
        return sqlite3_bind_text(statement, position, va_arg(*arguments, const char *), -1, SQLITE_STATIC);
    if (type == 'i')
        return sqlite3_bind_int64(statement, position, va_arg(*arguments, int64_t));
    const qd_bytes bytes = va_arg(*arguments, qd_bytes);
    return sqlite3_bind_blob64(statement, position, bytes.size ? bytes.data : "", bytes.size, SQLITE_STATIC);
}

qd_code qd_query(qd_transaction *transaction, sqlite3_stmt **row, const char *sql, const char *types, ...) {
    QD_TRY(prepare(transaction, sql, row));
    va_list arguments;
    va_start(arguments, types);
    int result = SQLITE_OK;
    for (int index = 0; types[index] && result == SQLITE_OK; index++)
        result = bind(*row, index + 1, types[index], &arguments);
    va_end(arguments);
    QD_TRY(check(transaction, result));
    return qd_next_row(transaction, row);
}

qd_code qd_next_row(qd_transaction *transaction, sqlite3_stmt **row) {
    errno = 0;
    const int result = sqlite3_step(*row);
    if (result == SQLITE_ROW)
        return QD_OK;
    *row = NULL;
    return result == SQLITE_DONE ? QD_OK : explain(transaction, result);
}

static void disconnect(qd_transaction *transaction) {
    for (struct prepared *known = transaction->statements, *next; known; known = next) {
        next = known->next;
        sqlite3_finalize(known->statement);
        free(known);
    }
    sqlite3_close(transaction->connection);
    free(transaction);
}

static qd_code connect_to(qd_store *store, int mode, qd_transaction **result, qd_error *error) {
    qd_transaction *transaction = malloc(sizeof *transaction);
    if (!transaction)
        return qd_fail(error, QD_RESOURCE_EXHAUSTED, "there is no memory for a connection to the store");
    *transaction = (qd_transaction){.store = store, .error = error};
    qd_code code = check(transaction, sqlite3_open_v2(store->path, &transaction->connection,
                                                      mode | SQLITE_OPEN_NOMUTEX, NULL));
    if (code == QD_OK) {
        sqlite3_busy_timeout(transaction->connection, BUSY_MILLISECONDS);
        /* Compiled models are cached above, so SQLite needs to keep only the tops of its trees. */
        code = run_script(transaction, "PRAGMA cache_size = -256; PRAGMA temp_store = MEMORY");
    }
    if (code == QD_OK)
        *result = transaction;
    else
        disconnect(transaction);
    return code;
}

static qd_code begin(qd_transaction *transaction, const char *sql, qd_error *error) {
    sqlite3_stmt *row;
    transaction->error = error;
    const qd_code code = qd_query(transaction, &row, sql, "");
    return code == QD_OK ? QD_OK : qd_end(transaction, code);
}

qd_code qd_begin_read(qd_store *store, qd_transaction **transaction, qd_error *error) {
    pthread_mutex_lock(&store->readers_lock);
    *transaction = store->idle_readers;
    if (*transaction)
        store->idle_readers = (*transaction)->next_idle;
    pthread_mutex_unlock(&store->readers_lock);
    if (!*transaction)
        QD_TRY(connect_to(store, SQLITE_OPEN_READONLY, transaction, error));
    return begin(*transaction, "BEGIN", error);
}

qd_code qd_begin_write(qd_store *store, qd_transaction **transaction, qd_error *error) {
    pthread_mutex_lock(&store->writer_lock);
    *transaction = store->writer;
    return begin(*transaction, "BEGIN IMMEDIATE", error);
}

qd_code qd_end(qd_transaction *transaction, qd_code outcome) {
    for (const struct prepared *known = transaction->statements; known; known = known->next)
        sqlite3_reset(known->statement);
    sqlite3_stmt *row;
    if (outcome == QD_OK)
        outcome = qd_query(transaction, &row, "COMMIT", "");
    const bool sync_failed = sqlite3_extended_errcode(transaction->connection) == SQLITE_IOERR_FSYNC;
    if (!sqlite3_get_autocommit(transaction->connection))
        sqlite3_exec(transaction->connection, "ROLLBACK", NULL, NULL, NULL);
    /* The refused commit lies whole in the log, where recovery after a crash would find it. */
    if (sync_failed)
        sqlite3_wal_checkpoint_v2(transaction->connection, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);

    qd_store *store = transaction->store;
    if (transaction == store->writer) {
        pthread_mutex_unlock(&store->writer_lock);
    } else {
        pthread_mutex_lock(&store->readers_lock);
        transaction->next_idle = store->idle_readers;
        store->idle_readers = transaction;
        pthread_mutex_unlock(&store->readers_lock);
    }
    return outcome;
}

static qd_code read_schema_version(qd_transaction *writer, size_t *version) {
    sqlite3_stmt *row;
    QD_TRY(qd_query(writer, &row, "PRAGMA user_version", ""));
    *version = (size_t)sqlite3_column_int(row, 0);
    sqlite3_reset(row);
    if (*version > QD_COUNT(qd_migrations))
        return qd_fail(writer->error, QD_FAILED_PRECONDITION,
                       "schema version %zu is newer than this quantd's, which is %zu; use a newer quantd",
                       *version, QD_COUNT(qd_migrations));
    return QD_OK;
}

static qd_code migrate(qd_transaction *writer) {
    size_t version;
    QD_TRY(read_schema_version(writer, &version));
    QD_TRY(run_script(writer, "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                              "PRAGMA journal_size_limit = 8388608"));
    for (; version < QD_COUNT(qd_migrations); version++) {
        char commit[64];
        snprintf(commit, sizeof commit, "PRAGMA user_version = %zu; COMMIT", version + 1);
        QD_TRY(run_script(writer, "BEGIN IMMEDIATE"));
        QD_TRY(run_script(writer, qd_migrations[version]));
        QD_TRY(run_script(writer, commit));
    }
    return QD_OK;
}

static qd_code start(qd_store *store, const char *directory, qd_error *error) {
    /* The "./" keeps SQLite from taking a directory named "file:x" for a URI. */
    if (snprintf(store->path, sizeof store->path, "%s%s/quantd.db", *directory == '/' ? "" : "./",
                 directory) >= (int)sizeof store->path)
        return qd_invalid(error, "the path of the data directory is too long");
    QD_TRY(qd_directory_claim(directory, &store->directory, error));
    QD_TRY_IN(connect_to(store, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, &store->writer, error), error,
              "%s", store->path);
    QD_TRY_IN(migrate(store->writer), error, "%s", store->path);
    return QD_OK;
}

qd_code qd_store_open(const char *directory, qd_store **result, qd_error *error) {
    qd_store *store = malloc(sizeof *store);
    if (!store)
        return qd_fail(error, QD_RESOURCE_EXHAUSTED, "there is no memory for the store");
    *store = (qd_store){
        .directory = -1, .writer_lock = PTHREAD_MUTEX_INITIALIZER, .readers_lock = PTHREAD_MUTEX_INITIALIZER};
    const qd_code code = start(store, directory, error);
    if (code == QD_OK)
        *result = store;
    else
        qd_store_close(store);
    return code;
}

void qd_store_close(qd_store *store) {
    for (qd_transaction *reader = store->idle_readers, *next; reader; reader = next) {
        next = reader->next_idle;
        disconnect(reader);
    }
    /* Last, because only the writer can fold the log into the database. */
    if (store->writer)
        disconnect(store->writer);
    if (store->directory >= 0)
        close(store->directory);
    free(store);
}
