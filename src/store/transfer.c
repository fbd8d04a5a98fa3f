/* It knows no table by name, so none can be forgotten. */
#include "store/transfer.h"

#include "base/buffer.h"
#include "store/directory.h"
#include "store/driver.h"

typedef struct {
    qd_transaction *from, *to;
    qd_arena *arena; /* holds the statements' texts until the stores are closed */
    int64_t *rows;
} transfer;

/* No daemon writes to the table from here on, until the copy is done. */
static qd_code claim_table(const transfer *self, const char *table) {
    const char *lock = qd_sprintf(self->arena, "LOCK TABLE %s IN EXCLUSIVE MODE", table);
    const char *any = qd_sprintf(self->arena, "SELECT 1 FROM %s LIMIT 1", table);
    if (!lock || !any)
        return qd_no_room(self->arena, self->to->error);
    qd_row *row;
    QD_TRY(qd_execute(self->to, lock, ""));
    QD_TRY(qd_query(self->to, &row, any, ""));
    if (row)
        return qd_fail(self->to->error, QD_FAILED_PRECONDITION,
                       "the database already holds %s; give one that is empty", table);
    return QD_OK;
}

/* Gives the statement its text, and its arguments their types. */
static qd_code plan_insert(const transfer *self, const char *table, qd_statement *insert) {
    qd_buffer sql = {.arena = self->arena};
    qd_buffer_printf(&sql, "INSERT INTO %s VALUES (", table);
    qd_row *column;
    QD_TRY(qd_query(self->from, &column,
                    "SELECT type = 'INTEGER', type = 'TEXT' FROM pragma_table_info(?) ORDER BY cid", "t",
                    table));
    for (insert->count = 0; column && insert->count < QD_MAX_ARGUMENTS; insert->count++) {
        insert->arguments[insert->count] =
            (struct qd_argument){.type = (char)(qd_column_integer(column, 0)   ? 'i'
                                                : qd_column_integer(column, 1) ? 't'
                                                                               : 'b')};
        qd_buffer_text(&sql, insert->count ? ", ?" : "?");
        QD_TRY(qd_next_row(self->from, &column));
    }
    qd_buffer_text(&sql, ")");
    QD_TRY(qd_buffer_finish(&sql, self->to->error));
    insert->sql = sql.data;
    return QD_OK;
}

static qd_code copy_row(const transfer *self, const qd_row *row, qd_statement *insert) {
    for (int column = 0; column < insert->count; column++) {
        struct qd_argument *argument = &insert->arguments[column];
        if (argument->type == 'i')
            argument->integer = qd_column_integer(row, column);
        else
            argument->bytes = qd_column_bytes(row, column);
        if (argument->type != 'i' && !argument->bytes.data)
            return qd_no_room(self->arena, self->to->error);
    }
    ++*self->rows;
    return self->to->store->driver->run(self->to, insert, nullptr);
}

static qd_code copy_table(const transfer *self, const char *table) {
    const char *select = qd_sprintf(self->arena, "SELECT * FROM %s", table);
    if (!select)
        return qd_no_room(self->arena, self->to->error);
    qd_statement insert;
    qd_row *row;
    QD_TRY(plan_insert(self, table, &insert));
    QD_TRY(qd_query(self->from, &row, select, ""));
    while (row) {
        QD_TRY(copy_row(self, row, &insert));
        QD_TRY(qd_next_row(self->from, &row));
    }
    return QD_OK;
}

static qd_code each_table(const transfer *self, qd_code (*visit)(const transfer *, const char *table)) {
    qd_row *row;
    QD_TRY(qd_query(self->from, &row,
                    "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'", ""));
    while (row) {
        const char *table = qd_column_copy(row, 0, self->arena);
        QD_TRY(table ? visit(self, table) : qd_no_room(self->arena, self->to->error));
        QD_TRY(qd_next_row(self->from, &row));
    }
    return QD_OK;
}

static qd_code copy_into(transfer *self, const char *url, qd_error *error) {
    qd_store *target;
    QD_TRY(qd_store_open(&(qd_store_settings){.url = url, .connections = 1}, &target, error));
    qd_code code = qd_begin_write(target, "schema", "", &self->to, error);
    if (code == QD_OK) {
        code = each_table(self, claim_table);
        code = qd_end(self->to, code == QD_OK ? each_table(self, copy_table) : code);
    }
    qd_store_close(target);
    return code;
}

qd_code qd_store_transfer(const char *directory, const char *url, qd_arena *arena, int64_t *rows,
                          qd_error *error) {
    const char *path;
    QD_TRY(qd_directory_find_store(directory, arena, &path, error));
    qd_store *source;
    QD_TRY(qd_store_open(&(qd_store_settings){.directory = directory}, &source, error));
    transfer self = {.arena = arena, .rows = rows};
    *rows = 0;
    qd_code code = qd_begin_read(source, &self.from, error);
    if (code == QD_OK)
        code = qd_end(self.from, copy_into(&self, url, error));
    qd_store_close(source);
    return code;
}
