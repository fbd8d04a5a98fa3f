/* The SQL of calibrations, their summaries and their batch ids. */
#include "store/committer.h"

#include <string.h>

constexpr int NAMES_AT_ONCE = 256;

/* The bytes last as long as the row. */
static qd_code view_column(const qd_row *row, int column, qd_bytes *bytes, qd_error *error) {
    *bytes = qd_column_bytes(row, column);
    return bytes->data ? QD_OK
                       : qd_fail(error, QD_RESOURCE_EXHAUSTED, "there is no memory to read from the store");
}

/* Points `*summary` to `bytes`, or sets it to null if there is no such tensor. */
static qd_code find_summary(qd_transaction *transaction, const char *calibration, const char *tensor,
                            qd_bytes *bytes, const qd_bytes **summary, qd_error *error) {
    qd_row *row;
    QD_TRY(qd_query(transaction, &row, "SELECT summary FROM summaries WHERE calibration = ? AND tensor = ?",
                    "tt", calibration, tensor));
    *summary = row ? bytes : nullptr;
    return row ? view_column(row, 0, bytes, error) : QD_OK;
}

static qd_code record_id(qd_transaction *transaction, qd_batch *batch) {
    qd_row *row;
    QD_TRY(qd_query(transaction, &row, "SELECT digest FROM batch_ids WHERE calibration = ? AND id = ?", "tt",
                    batch->calibration, batch->id));
    if (!row)
        return qd_execute(transaction, "INSERT INTO batch_ids VALUES (?, ?, ?)", "ttb", batch->calibration,
                          batch->id, batch->digest);
    qd_bytes digest;
    QD_TRY(view_column(row, 0, &digest, batch->error));
    if (digest.size != batch->digest.size || memcmp(digest.data, batch->digest.data, digest.size) != 0)
        return qd_fail(
            batch->error, QD_FAILED_PRECONDITION,
            "batch_id \"%s\" was counted before, with other tensors or values; give each batch an id of "
            "its own",
            batch->id);
    *batch->is_duplicate = true;
    return QD_OK;
}

static const char *next_tensor(const qd_batch *batch) {
    return batch->folded < batch->count ? batch->tensors[batch->folded] : nullptr;
}

/* The first name that any of the batches has left, or null. */
static const char *first_tensor(const qd_batch *first, const qd_batch *end) {
    const char *least = nullptr;
    for (const qd_batch *batch = first; batch != end; batch = batch->next) {
        const char *tensor = next_tensor(batch);
        if (tensor && (!least || strcmp(tensor, least) < 0))
            least = tensor;
    }
    return least;
}

/* Each sum is made from the last, so two arenas take turns. */
static qd_code add_tensor(qd_transaction *transaction, qd_batch *first, const qd_batch *end,
                          const char *tensor, qd_arena scratch[2], int64_t *new_tensors) {
    const qd_bytes *before;
    qd_bytes stored, sums[2] = {};
    QD_TRY(find_summary(transaction, first->calibration, tensor, &stored, &before, first->error));
    *new_tensors += !before;
    int turn = 0;
    for (qd_batch *batch = first; batch != end; batch = batch->next) {
        const char *next = next_tensor(batch);
        if (!next || strcmp(next, tensor) != 0)
            continue;
        turn = !turn;
        qd_arena_close(&scratch[turn]);
        scratch[turn] = (qd_arena){.heap = batch->arena->heap}; /* no cancellation may undo the group */
        QD_TRY(batch->fold(batch, batch->folded++, before, before == &stored, &scratch[turn], &sums[turn]));
        before = &sums[turn];
    }
    return qd_execute(transaction,
                      "INSERT INTO summaries VALUES (?, ?, ?)"
                      " ON CONFLICT (calibration, tensor) DO UPDATE SET summary = excluded.summary",
                      "ttb", first->calibration, tensor, sums[turn]);
}

typedef struct {
    int64_t tensors, batches, ids;
} additions;

static qd_code add_counts(qd_transaction *transaction, const qd_batch *batch, additions added) {
    qd_row *row;
    QD_TRY(qd_execute(transaction,
                      "INSERT INTO calibrations VALUES (?, ?, ?, ?, ?) ON CONFLICT (name) DO UPDATE SET"
                      " tensors = calibrations.tensors + excluded.tensors,"
                      " batches = calibrations.batches + excluded.batches,"
                      " batch_ids = calibrations.batch_ids + excluded.batch_ids, time = excluded.time",
                      "tiiii", batch->calibration, added.tensors, added.batches, added.ids, qd_store_time()));
    QD_TRY(qd_query(transaction, &row, "SELECT tensors, batch_ids FROM calibrations WHERE name = ?", "t",
                    batch->calibration));
    if (qd_column_integer(row, 0) > QD_MAX_CALIBRATION_TENSORS)
        return qd_fail(batch->error, QD_TOO_LARGE,
                       "calibration \"%s\" would have more than the limit of %d tensors", batch->calibration,
                       QD_MAX_CALIBRATION_TENSORS);
    if (qd_column_integer(row, 1) > QD_MAX_BATCH_IDS)
        return qd_fail(batch->error, QD_TOO_LARGE,
                       "calibration \"%s\" has the limit of %d batch ids; merge its summaries into a new one",
                       batch->calibration, QD_MAX_BATCH_IDS);
    return QD_OK;
}

/* Goes tensor by tensor, so that each summary is read and written once, however many batches add to it. */
qd_code qd_apply_batches(qd_transaction *transaction, qd_batch *first, const qd_batch *end) {
    additions added = {};
    for (qd_batch *batch = first; batch != end; batch = batch->next) {
        *batch->is_duplicate = false;
        if (*batch->id)
            QD_TRY(record_id(transaction, batch));
        batch->folded = *batch->is_duplicate ? batch->count : 0;
        added.batches += !*batch->is_duplicate;
        added.ids += !*batch->is_duplicate && *batch->id;
    }
    for (const char *tensor; (tensor = first_tensor(first, end));) {
        qd_arena scratch[2] = {};
        const qd_code code = add_tensor(transaction, first, end, tensor, scratch, &added.tensors);
        qd_arena_close(&scratch[0]);
        qd_arena_close(&scratch[1]);
        QD_TRY(code);
    }
    return added.batches ? add_counts(transaction, first, added) : QD_OK;
}

static qd_code require(qd_transaction *transaction, const char *name, qd_error *error) {
    qd_row *row;
    QD_TRY(qd_query(transaction, &row, "SELECT 1 FROM calibrations WHERE name = ?", "t", name));
    return row ? QD_OK : qd_fail(error, QD_NOT_FOUND, "calibration \"%s\" does not exist", name);
}

/* Summaries can be large, so they are read one at a time. */
static qd_code visit_all(qd_transaction *transaction, const char *calibration, qd_summary_visitor *visit,
                         void *argument, qd_error *error) {
    char tensor[QD_MAX_OBSERVED_NAME + 1] = "", after[sizeof tensor];
    for (int64_t rows = NAMES_AT_ONCE; rows == NAMES_AT_ONCE;) {
        memcpy(after, tensor, sizeof after);
        qd_row *row;
        QD_TRY(qd_query(transaction, &row,
                        "SELECT tensor FROM summaries WHERE calibration = ? AND tensor > ?"
                        " ORDER BY tensor LIMIT ?",
                        "tti", calibration, after, rows));
        for (rows = 0; row; rows++) {
            qd_bytes name, bytes;
            const qd_bytes *summary;
            QD_TRY(view_column(row, 0, &name, error));
            *(char *)mempcpy(tensor, name.data, QD_MIN(name.size, QD_MAX_OBSERVED_NAME)) = '\0';
            QD_TRY(find_summary(transaction, calibration, tensor, &bytes, &summary, error));
            QD_TRY(visit(argument, tensor, summary));
            QD_TRY(qd_next_row(transaction, &row));
        }
    }
    return QD_OK;
}

static qd_code read_summaries(qd_transaction *transaction, const qd_selection *selection,
                              qd_summary_visitor *visit, void *argument, qd_error *error) {
    QD_TRY(require(transaction, selection->calibration, error));
    if (selection->count == 0)
        return visit_all(transaction, selection->calibration, visit, argument, error);
    for (size_t index = 0; index < selection->count; index++) {
        const char *tensor = selection->tensors[index];
        const qd_bytes *summary;
        qd_bytes bytes;
        QD_TRY(find_summary(transaction, selection->calibration, tensor, &bytes, &summary, error));
        QD_TRY(visit(argument, tensor, summary));
    }
    return QD_OK;
}

qd_code qd_store_read_summaries(qd_store *store, const qd_selection *selection, qd_summary_visitor *visit,
                                void *argument, qd_error *error) {
    qd_transaction *transaction;
    QD_TRY(qd_begin_read(store, &transaction, error));
    return qd_end(transaction, read_summaries(transaction, selection, visit, argument, error));
}

static qd_code list(qd_transaction *transaction, const char *after, qd_arena *arena, qd_listing *page,
                    qd_error *error) {
    page->calibrations = QD_NEW(arena, qd_calibration, page->size);
    if (!page->calibrations)
        return qd_no_room(arena, error);
    qd_row *row;
    QD_TRY(
        qd_query(transaction, &row,
                 "SELECT name, tensors, batches, time FROM calibrations WHERE name > ? ORDER BY name LIMIT ?",
                 "ti", after, (int64_t)page->size + 1));
    for (page->count = 0; row && page->count < page->size; page->count++) {
        page->calibrations[page->count] =
            (qd_calibration){qd_column_copy(row, 0, arena), qd_column_integer(row, 1),
                             qd_column_integer(row, 2), qd_column_integer(row, 3)};
        if (!page->calibrations[page->count].name)
            return qd_no_room(arena, error);
        QD_TRY(qd_next_row(transaction, &row));
    }
    page->more = row != nullptr;
    return QD_OK;
}

qd_code qd_store_list_calibrations(qd_store *store, const char *after, qd_arena *arena, qd_listing *page,
                                   qd_error *error) {
    qd_transaction *transaction;
    QD_TRY(qd_begin_read(store, &transaction, error));
    return qd_end(transaction, list(transaction, after, arena, page, error));
}

static qd_code delete_calibration(qd_transaction *transaction, const char *name, qd_error *error) {
    QD_TRY(require(transaction, name, error));
    QD_TRY(qd_execute(transaction, "DELETE FROM calibrations WHERE name = ?", "t", name));
    QD_TRY(qd_execute(transaction, "DELETE FROM summaries WHERE calibration = ?", "t", name));
    return qd_execute(transaction, "DELETE FROM batch_ids WHERE calibration = ?", "t", name);
}

qd_code qd_store_delete_calibration(qd_store *store, const char *name, qd_error *error) {
    qd_transaction *transaction;
    QD_TRY(qd_begin_write(store, "calibration", name, &transaction, error));
    return qd_end(transaction, delete_calibration(transaction, name, error));
}
