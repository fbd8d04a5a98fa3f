/* Transactions and statements on the SQLite file: one connection that writes, and one for each reader at
 * work. Only src/store includes this. */
#pragma once

#include "store/store.h"

#include <sqlite3.h>

typedef struct qd_transaction qd_transaction;

qd_code qd_begin_read(qd_store *store, qd_transaction **transaction, qd_error *error);
qd_code qd_begin_write(qd_store *store, qd_transaction **transaction, qd_error *error);

/* Commits if `outcome` is QD_OK and rolls back otherwise. Gives the outcome, or the commit's failure. */
qd_code qd_end(qd_transaction *transaction, qd_code outcome);

/* Runs a statement up to its first row. `*row` is NULL if there is none, and is valid until the statement
 * runs again or the transaction ends. `sql` is a literal, since its address finds the prepared statement.
 * `types` has a letter for each argument: t for text, i for an int64_t, b for a qd_bytes. */
qd_code qd_query(qd_transaction *transaction, sqlite3_stmt **row, const char *sql, const char *types, ...);
qd_code qd_next_row(qd_transaction *transaction, sqlite3_stmt **row);
