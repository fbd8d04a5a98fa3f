/* The store in a SQLite file: one connection that writes, and one for each reader at work. */
#include "store/directory.h"
#include "store/driver.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

constexpr int BUSY_MILLISECONDS = 5000; /* for another program, such as a backup, that holds the file */

typedef struct prepared {
    qd_row row;
    struct prepared *next;
    const char *sql;
    sqlite3_stmt *statement;
} prepared;

/* It is in a transaction while a caller holds it. */
typedef struct connection {
    qd_transaction base;
    sqlite3 *handle;
    prepared *statements;
    struct connection *next_idle;
} connection;

typedef struct {
    qd_store base;
    char path[PATH_MAX];
    int directory;
    pthread_mutex_t writer_lock, readers_lock;
    connection *writer, *idle_readers;
} file_store;

/* Gives the error for what SQLite has just returned. SQLite forgets the errno of a write that fails in a
 * commit, so it is read here, and callers clear it beforehand. */
static qd_code explain(qd_error *error, int result) {
    const bool refused = result == SQLITE_IOERR && (errno == ENOSPC || errno == EDQUOT || errno == EFBIG);
    if (result == SQLITE_FULL || refused)
        return qd_fail(error, QD_RESOURCE_EXHAUSTED,
                       "the disk that holds the data directory is full, so nothing was written");
    if (result == SQLITE_NOMEM)
        return qd_fail(error, QD_RESOURCE_EXHAUSTED, "there is no memory for the store");
    return qd_fail(error, result == SQLITE_BUSY ? QD_UNAVAILABLE : QD_INTERNAL, "the store failed: %s",
                   sqlite3_errstr(result));
}

static qd_code check(const connection *self, int result) {
    return result == SQLITE_OK ? QD_OK : explain(self->base.error, result);
}

static qd_code run_script(connection *self, const char *sql) {
    errno = 0;
    return check(self, sqlite3_exec(self->handle, sql, nullptr, nullptr, nullptr));
}

static qd_code prepare(connection *self, const char *sql, prepared **result) {
    for (*result = self->statements; *result; *result = (*result)->next) {
        if ((*result)->sql == sql) {
            sqlite3_reset((*result)->statement);
            return QD_OK;
        }
    }
    sqlite3_stmt *statement;
    QD_TRY(check(self, sqlite3_prepare_v2(self->handle, sql, -1, &statement, nullptr)));
    *result = malloc(sizeof **result);
    if (!*result) {
        sqlite3_finalize(statement);
        return qd_fail(self->base.error, QD_RESOURCE_EXHAUSTED, "there is no memory for the store");
    }
    **result = (prepared){{self->base.store->driver}, self->statements, sql, statement};
    self->statements = *result;
    return QD_OK;
}

static int bind(sqlite3_stmt *statement, int position, const struct qd_argument *argument) {
    const qd_bytes bytes = argument->bytes;
    if (argument->type == 'i')
        return sqlite3_bind_int64(statement, position, argument->integer);
    if (argument->type == 't')
        return sqlite3_bind_text64(statement, position, bytes.data, bytes.size, SQLITE_STATIC, SQLITE_UTF8);
    return sqlite3_bind_blob64(statement, position, bytes.data, bytes.size, SQLITE_STATIC);
}

static sqlite3_stmt *statement_of(const qd_row *row) {
    return ((const prepared *)row)->statement;
}

static qd_code next_row(qd_transaction *transaction, qd_row **row) {
    errno = 0;
    const int result = sqlite3_step(statement_of(*row));
    if (result == SQLITE_ROW)
        return QD_OK;
    *row = nullptr;
    return result == SQLITE_DONE ? QD_OK : explain(transaction->error, result);
}

static qd_code run(qd_transaction *transaction, const qd_statement *statement, qd_row **row) {
    connection *self = (connection *)transaction;
    prepared *ready;
    QD_TRY(prepare(self, statement->sql, &ready));
    for (int index = 0; index < statement->count; index++)
        QD_TRY(check(self, bind(ready->statement, index + 1, &statement->arguments[index])));
    qd_row *first = &ready->row;
    QD_TRY(next_row(transaction, &first));
    if (row)
        *row = first;
    return QD_OK;
}

static int64_t column_integer(const qd_row *row, int column) {
    return sqlite3_column_int64(statement_of(row), column);
}

static qd_bytes column_bytes(const qd_row *row, int column) {
    const size_t size = (size_t)sqlite3_column_bytes(statement_of(row), column);
    return (qd_bytes){size ? sqlite3_column_blob(statement_of(row), column) : "", size};
}

static void disconnect(connection *self) {
    for (prepared *known = self->statements, *next; known; known = next) {
        next = known->next;
        sqlite3_finalize(known->statement);
        free(known);
    }
    sqlite3_close(self->handle);
    free(self);
}

static qd_code connect_to(file_store *store, int mode, connection **result, qd_error *error) {
    connection *self = malloc(sizeof *self);
    if (!self)
        return qd_fail(error, QD_RESOURCE_EXHAUSTED, "there is no memory for a connection to the store");
    *self = (connection){.base = {&store->base, error}};
    qd_code code =
        check(self, sqlite3_open_v2(store->path, &self->handle, mode | SQLITE_OPEN_NOMUTEX, nullptr));
    if (code == QD_OK) {
        sqlite3_busy_timeout(self->handle, BUSY_MILLISECONDS);
        /* Compiled models are cached above, so SQLite needs to keep only the tops of its trees. */
        code = run_script(self, "PRAGMA cache_size = -256; PRAGMA temp_store = MEMORY");
    }
    if (code == QD_OK)
        *result = self;
    else
        disconnect(self);
    return code;
}

static qd_code take_reader(file_store *store, connection **reader, qd_error *error) {
    pthread_mutex_lock(&store->readers_lock);
    *reader = store->idle_readers;
    if (*reader)
        store->idle_readers = (*reader)->next_idle;
    pthread_mutex_unlock(&store->readers_lock);
    return *reader ? QD_OK : connect_to(store, SQLITE_OPEN_READONLY, reader, error);
}

/* This needs memory too, so it may leave the transaction open. The next one then tries again. */
static void roll_back(connection *self) {
    if (!sqlite3_get_autocommit(self->handle))
        sqlite3_exec(self->handle, "ROLLBACK", nullptr, nullptr, nullptr);
}

/* SQLite has one writer at a time, whatever it writes. */
static qd_code begin(qd_store *base, const char *kind, const char *, qd_transaction **transaction,
                     qd_error *error) {
    file_store *store = (file_store *)base;
    connection *self = store->writer;
    if (kind)
        pthread_mutex_lock(&store->writer_lock);
    else
        QD_TRY(take_reader(store, &self, error));
    roll_back(self);
    self->base.error = error;
    *transaction = &self->base;
    const qd_code code = qd_execute(*transaction, kind ? "BEGIN IMMEDIATE" : "BEGIN", "");
    return code == QD_OK ? QD_OK : qd_end(*transaction, code);
}

static qd_code end(qd_transaction *transaction, qd_code outcome) {
    connection *self = (connection *)transaction;
    for (const prepared *known = self->statements; known; known = known->next)
        sqlite3_reset(known->statement);
    if (outcome == QD_OK)
        outcome = qd_execute(transaction, "COMMIT", "");
    const bool sync_failed = sqlite3_extended_errcode(self->handle) == SQLITE_IOERR_FSYNC;
    roll_back(self);
    /* The refused commit lies whole in the log, where recovery after a crash would find it. */
    if (sync_failed)
        sqlite3_wal_checkpoint_v2(self->handle, nullptr, SQLITE_CHECKPOINT_TRUNCATE, nullptr, nullptr);

    file_store *store = (file_store *)transaction->store;
    if (self == store->writer) {
        pthread_mutex_unlock(&store->writer_lock);
    } else {
        pthread_mutex_lock(&store->readers_lock);
        self->next_idle = store->idle_readers;
        store->idle_readers = self;
        pthread_mutex_unlock(&store->readers_lock);
    }
    return outcome;
}

static qd_code schema_version(qd_transaction *transaction, int64_t *version) {
    qd_row *row;
    QD_TRY(qd_query(transaction, &row, "PRAGMA user_version", ""));
    *version = qd_column_integer(row, 0);
    return qd_next_row(transaction, &row);
}

static qd_code migrate(qd_transaction *transaction, const char *step, int64_t version) {
    char note[64];
    snprintf(note, sizeof note, "PRAGMA user_version = %" PRId64, version);
    QD_TRY(run_script((connection *)transaction, step));
    return run_script((connection *)transaction, note);
}

static void close_store(qd_store *base) {
    file_store *store = (file_store *)base;
    for (connection *reader = store->idle_readers, *next; reader; reader = next) {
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

static const qd_driver driver = {begin,          end,     run,     next_row,   column_integer, column_bytes,
                                 schema_version, migrate, nullptr, close_store};

static qd_code open_file(file_store *store, qd_error *error) {
    QD_TRY(connect_to(store, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, &store->writer, error));
    int64_t version;
    QD_TRY(qd_schema_check(&store->writer->base, &version)); /* before anything changes the file */
    QD_TRY(run_script(store->writer, "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                                     "PRAGMA journal_size_limit = 8388608"));
    return qd_schema_update(&store->base, error);
}

qd_code qd_sqlite_open(const qd_store_settings *settings, qd_store **result, qd_error *error) {
    const char *directory = settings->directory;
    file_store *store = malloc(sizeof *store);
    if (!store)
        return qd_fail(error, QD_RESOURCE_EXHAUSTED, "there is no memory for the store");
    *store = (file_store){.base = {.driver = &driver, .observer = settings->observer},
                          .directory = -1,
                          .writer_lock = PTHREAD_MUTEX_INITIALIZER,
                          .readers_lock = PTHREAD_MUTEX_INITIALIZER};
    *result = &store->base;
    if (snprintf(store->path, sizeof store->path, "%s%s/quantd.db", qd_path_guard(directory), directory) >=
        (int)sizeof store->path)
        return qd_invalid(error, "the path of the data directory is too long");
    QD_TRY(qd_directory_claim(directory, &store->directory, error));
    QD_TRY_IN(open_file(store, error), error, "%s", store->path);
    return QD_OK;
}
