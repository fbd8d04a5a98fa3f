/* Transactions and statements, alike on SQLite and PostgreSQL. Only src/store includes this.
 *
 * Write SQL that both take, with ? for arguments. A column is INTEGER (64 bits), TEXT (ordered by bytes) or
 * BLOB. On PostgreSQL an index's row holds at most 2,700 bytes, and all the rows of a query arrive at once,
 * so a query that could have many needs a LIMIT. */
#pragma once

#include "store/store.h"

typedef struct qd_transaction qd_transaction;
typedef struct qd_row qd_row;

/* Sees the store as it is at one moment. */
qd_code qd_begin_read(qd_store *store, qd_transaction **transaction, qd_error *error);

/* Writers of one `kind` of thing and one `name` take turns, in whichever daemon they are; others may not. So
 * a transaction changes only what it names here, and then none can deadlock. */
qd_code qd_begin_write(qd_store *store, const char *kind, const char *name, qd_transaction **transaction,
                       qd_error *error);

/* Commits if `outcome` is QD_OK and rolls back otherwise. Gives the outcome, or the commit's failure. */
qd_code qd_end(qd_transaction *transaction, qd_code outcome);

/* Runs a statement up to its first row. `*row` is null if there is none, and is valid until the statement
 * runs again or the transaction ends. `sql` is a literal, since its address finds the prepared statement.
 * `types` has a letter for each argument: t for text, i for an int64_t, b for a qd_bytes. */
qd_code qd_query(qd_transaction *transaction, qd_row **row, const char *sql, const char *types, ...);
qd_code qd_next_row(qd_transaction *transaction, qd_row **row);

/* The same for a statement without rows. It need not wait, so a later call may report its failure. */
#define qd_execute(transaction, ...) qd_query(transaction, nullptr, __VA_ARGS__)

int64_t qd_column_integer(const qd_row *row, int column);

/* Valid as long as the row. `data` is null only when there is no memory. */
qd_bytes qd_column_bytes(const qd_row *row, int column);

/* A column's bytes with a NUL after them, or null when there is no room. */
char *qd_column_copy(const qd_row *row, int column, qd_arena *arena);

/* Now, in milliseconds since 1970. */
int64_t qd_store_time();

/* A model's delete is announced to other daemons in its transaction, and noted here after its commit. */
qd_code qd_announce_delete(qd_transaction *transaction, const char *name);
void qd_store_note_delete(const qd_store *store, const char *name);
