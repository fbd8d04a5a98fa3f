/* What an engine implements for database.h. Its own store, transaction and row start with those here. */
#pragma once

#include "store/committer.h"

constexpr int QD_MAX_ARGUMENTS = 16;

typedef struct {
    const char *sql;
    int count;
    struct qd_argument {
        char type; /* as for qd_query */
        int64_t integer;
        qd_bytes bytes;
    } arguments[QD_MAX_ARGUMENTS];
} qd_statement;

typedef struct {
    /* `kind` and `name` are null for a read. */
    qd_code (*begin)(qd_store *store, const char *kind, const char *name, qd_transaction **transaction,
                     qd_error *error);
    qd_code (*end)(qd_transaction *transaction, qd_code outcome);
    qd_code (*run)(qd_transaction *transaction, const qd_statement *statement, qd_row **row /* or null */);
    qd_code (*next_row)(qd_transaction *transaction, qd_row **row);
    int64_t (*integer)(const qd_row *row, int column);
    qd_bytes (*bytes)(const qd_row *row, int column);
    /* How many steps of schema.h the database has had. */
    qd_code (*schema_version)(qd_transaction *transaction, int64_t *version);
    /* Runs a step, and notes that the database is then at `version`. */
    qd_code (*migrate)(qd_transaction *transaction, const char *step, int64_t version);
    /* Or null. Has the commit tell other daemons. */
    qd_code (*announce_delete)(qd_transaction *transaction, const char *name);
    void (*close)(qd_store *store);
} qd_driver;

struct qd_store {
    const qd_driver *driver;
    qd_committer committer;
    qd_store_observer observer;
    _Atomic qd_store_state state;
};

struct qd_transaction {
    qd_store *store;
    qd_error *error;
};

struct qd_row {
    const qd_driver *driver;
};

/* Fails if the schema is newer than this program's. */
qd_code qd_schema_check(qd_transaction *transaction, int64_t *version);

/* Brings the schema up to date, all at once or not at all. */
qd_code qd_schema_update(qd_store *store, qd_error *error);

/* Close `*store`, if it was set, even when this fails. */
qd_code qd_sqlite_open(const qd_store_settings *settings, qd_store **store, qd_error *error);
qd_code qd_postgres_open(const qd_store_settings *settings, qd_store **store, qd_error *error);
