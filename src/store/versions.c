/* The SQL of models, versions and labels. */
#include "base/buffer.h"
#include "store/database.h"

#include <inttypes.h>

/* 0 when there is no such model. */
static qd_code latest_version(qd_transaction *transaction, const char *name, int64_t *version) {
    qd_row *row;
    QD_TRY(qd_query(transaction, &row, "SELECT last_version FROM models WHERE name = ? AND deleted = 0", "t",
                    name));
    *version = row ? qd_column_integer(row, 0) : 0;
    return QD_OK;
}

static qd_code find(qd_transaction *transaction, const qd_reference *reference, int64_t *version,
                    qd_error *error) {
    const char *name = reference->name;
    QD_TRY(latest_version(transaction, name, version));
    if (!*version)
        return qd_fail(error, QD_NOT_FOUND, "model \"%s\" does not exist", name);
    if (reference->kind == QD_LATEST)
        return QD_OK;

    qd_row *row;
    if (reference->kind == QD_NUMBERED) {
        QD_TRY(qd_query(transaction, &row, "SELECT version FROM versions WHERE name = ? AND version = ?",
                        "ti", name, reference->number));
        if (!row)
            return qd_fail(error, QD_NOT_FOUND,
                           "model \"%s\" has no version %" PRId64 "; the latest is %" PRId64, name,
                           reference->number, *version);
    } else {
        QD_TRY(qd_query(transaction, &row, "SELECT version FROM labels WHERE name = ? AND label = ?", "tt",
                        name, reference->label));
        if (!row)
            return qd_fail(error, QD_NOT_FOUND, "model \"%s\" has no label \"%s\"", name, reference->label);
    }
    *version = qd_column_integer(row, 0);
    return QD_OK;
}

static qd_code require(qd_transaction *transaction, qd_reference reference, qd_error *error) {
    int64_t version;
    return find(transaction, &reference, &version, error);
}

qd_code qd_store_find(qd_store *store, const qd_reference *reference, int64_t *version, qd_error *error) {
    qd_transaction *transaction;
    QD_TRY(qd_begin_read(store, &transaction, error));
    return qd_end(transaction, find(transaction, reference, version, error));
}

static qd_code read_document(qd_transaction *transaction, const char *name, int64_t version, qd_arena *arena,
                             qd_bytes *document, qd_error *error) {
    qd_row *row;
    QD_TRY(qd_query(transaction, &row, "SELECT document FROM versions WHERE name = ? AND version = ?", "ti",
                    name, version));
    if (!row)
        return qd_fail(error, QD_NOT_FOUND, "model \"%s\" has no version %" PRId64, name, version);
    *document = (qd_bytes){qd_column_copy(row, 0, arena), qd_column_bytes(row, 0).size};
    return document->data ? QD_OK : qd_no_room(arena, error);
}

qd_code qd_store_read(qd_store *store, const char *name, int64_t version, qd_arena *arena, qd_bytes *document,
                      qd_error *error) {
    qd_transaction *transaction;
    QD_TRY(qd_begin_read(store, &transaction, error));
    return qd_end(transaction, read_document(transaction, name, version, arena, document, error));
}

qd_code qd_check_if_version(const char *name, const int64_t *if_version, int64_t latest, qd_error *error) {
    if (!if_version || *if_version == latest)
        return QD_OK;
    if (!latest)
        return qd_fail(error, QD_ABORTED, "if_version is %" PRId64 ", but model \"%s\" does not exist",
                       *if_version, name);
    return qd_fail(error, QD_ABORTED,
                   "if_version is %" PRId64 ", but the latest version of model \"%s\" is %" PRId64,
                   *if_version, name, latest);
}

static qd_code guard(qd_transaction *transaction, const char *name, const int64_t *if_version,
                     qd_error *error) {
    int64_t latest;
    QD_TRY(latest_version(transaction, name, &latest));
    return qd_check_if_version(name, if_version, latest, error);
}

static qd_code append(qd_transaction *transaction, const char *name, const int64_t *if_version,
                      qd_bytes document, const char *author, int64_t *version, qd_error *error) {
    QD_TRY(guard(transaction, name, if_version, error));
    QD_TRY(qd_execute(transaction,
                      "INSERT INTO models VALUES (?, 1, 0)"
                      " ON CONFLICT (name) DO UPDATE SET last_version = models.last_version + 1, deleted = 0",
                      "t", name));
    QD_TRY(latest_version(transaction, name, version));
    return qd_execute(transaction, "INSERT INTO versions VALUES (?, ?, ?, ?, ?)", "tiitb", name, *version,
                      qd_store_time(), author, document);
}

qd_code qd_store_append(qd_store *store, const char *name, const int64_t *if_version, qd_bytes document,
                        const char *author, int64_t *version, qd_error *error) {
    qd_transaction *transaction;
    QD_TRY(qd_begin_write(store, "model", name, &transaction, error));
    return qd_end(transaction, append(transaction, name, if_version, document, author, version, error));
}

static qd_code delete_model(qd_transaction *transaction, const char *name, const int64_t *if_version,
                            qd_error *error) {
    QD_TRY(require(transaction, (qd_reference){.name = name}, error));
    QD_TRY(guard(transaction, name, if_version, error));
    QD_TRY(qd_execute(transaction, "DELETE FROM labels WHERE name = ?", "t", name));
    QD_TRY(qd_execute(transaction, "DELETE FROM versions WHERE name = ?", "t", name));
    QD_TRY(qd_execute(transaction, "UPDATE models SET deleted = 1 WHERE name = ?", "t", name));
    return qd_announce_delete(transaction, name);
}

qd_code qd_store_delete(qd_store *store, const char *name, const int64_t *if_version, qd_error *error) {
    qd_transaction *transaction;
    QD_TRY(qd_begin_write(store, "model", name, &transaction, error));
    QD_TRY(qd_end(transaction, delete_model(transaction, name, if_version, error)));
    qd_store_note_delete(store, name);
    return QD_OK;
}

static qd_code set_label(qd_transaction *transaction, const char *name, const char *label, int64_t version,
                         qd_error *error) {
    QD_TRY(require(transaction, (qd_reference){.name = name, .kind = QD_NUMBERED, .number = version}, error));
    return qd_execute(transaction,
                      "INSERT INTO labels VALUES (?, ?, ?)"
                      " ON CONFLICT (name, label) DO UPDATE SET version = excluded.version",
                      "tti", name, label, version);
}

qd_code qd_store_set_label(qd_store *store, const char *name, const char *label, int64_t version,
                           qd_error *error) {
    qd_transaction *transaction;
    QD_TRY(qd_begin_write(store, "model", name, &transaction, error));
    return qd_end(transaction, set_label(transaction, name, label, version, error));
}

static qd_code delete_label(qd_transaction *transaction, const char *name, const char *label,
                            qd_error *error) {
    QD_TRY(require(transaction, (qd_reference){.name = name, .kind = QD_LABELLED, .label = label}, error));
    return qd_execute(transaction, "DELETE FROM labels WHERE name = ? AND label = ?", "tt", name, label);
}

qd_code qd_store_delete_label(qd_store *store, const char *name, const char *label, qd_error *error) {
    qd_transaction *transaction;
    QD_TRY(qd_begin_write(store, "model", name, &transaction, error));
    return qd_end(transaction, delete_label(transaction, name, label, error));
}

static qd_code read_labels(qd_transaction *transaction, qd_version *version, qd_arena *arena,
                           qd_error *error) {
    qd_buffer labels = {.arena = arena};
    qd_row *row;
    QD_TRY(qd_query(transaction, &row,
                    "SELECT label FROM labels WHERE name = ? AND version = ? ORDER BY label", "ti",
                    version->name, version->version));
    while (row) {
        char *label = qd_column_copy(row, 0, arena);
        qd_buffer_add(&labels, &label, sizeof label);
        if (!label || labels.failed)
            return qd_no_room(arena, error);
        version->label_count++;
        QD_TRY(qd_next_row(transaction, &row));
    }
    version->labels = (char **)labels.data;
    return QD_OK;
}

/* Reads rows of name, version, time and author. */
static qd_code read_page(qd_transaction *transaction, qd_row *row, qd_arena *arena, qd_listing *page,
                         qd_error *error) {
    page->versions = QD_NEW(arena, qd_version, page->size);
    if (!page->versions)
        return qd_no_room(arena, error);
    for (page->count = 0; row && page->count < page->size; page->count++) {
        qd_version *version = &page->versions[page->count];
        *version = (qd_version){.name = qd_column_copy(row, 0, arena),
                                .version = qd_column_integer(row, 1),
                                .time = qd_column_integer(row, 2),
                                .author = qd_column_copy(row, 3, arena)};
        if (!version->name || !version->author)
            return qd_no_room(arena, error);
        QD_TRY(read_labels(transaction, version, arena, error));
        QD_TRY(qd_next_row(transaction, &row));
    }
    page->more = row != nullptr;
    return QD_OK;
}

static qd_code list_models(qd_transaction *transaction, const char *after, qd_arena *arena, qd_listing *page,
                           qd_error *error) {
    qd_row *row;
    /* CROSS fixes the order of the loops: one look-up for each model, whatever its number of versions. */
    QD_TRY(qd_query(transaction, &row,
                    "SELECT models.name, version, time, author FROM models CROSS JOIN versions"
                    " WHERE versions.name = models.name AND version = last_version"
                    " AND models.name > ? ORDER BY models.name LIMIT ?",
                    "ti", after, (int64_t)page->size + 1));
    return read_page(transaction, row, arena, page, error);
}

qd_code qd_store_list_models(qd_store *store, const char *after, qd_arena *arena, qd_listing *page,
                             qd_error *error) {
    qd_transaction *transaction;
    QD_TRY(qd_begin_read(store, &transaction, error));
    return qd_end(transaction, list_models(transaction, after, arena, page, error));
}

static qd_code list_versions(qd_transaction *transaction, const char *name, int64_t before, qd_arena *arena,
                             qd_listing *page, qd_error *error) {
    QD_TRY(require(transaction, (qd_reference){.name = name}, error));
    qd_row *row;
    QD_TRY(qd_query(transaction, &row,
                    "SELECT name, version, time, author FROM versions WHERE name = ? AND version < ?"
                    " ORDER BY version DESC LIMIT ?",
                    "tii", name, before, (int64_t)page->size + 1));
    return read_page(transaction, row, arena, page, error);
}

qd_code qd_store_list_versions(qd_store *store, const char *name, int64_t before, qd_arena *arena,
                               qd_listing *page, qd_error *error) {
    qd_transaction *transaction;
    QD_TRY(qd_begin_read(store, &transaction, error));
    return qd_end(transaction, list_versions(transaction, name, before, arena, page, error));
}
