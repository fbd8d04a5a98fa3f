#include "calibration/batch.h"

#include "formats/message.h"

#include <stdlib.h>
#include <xxhash.h>

typedef struct {
    const char *name;
    qd_bytes bytes;
    qd_summary outline; /* without bins or channels */
} item;

struct qd_gathering {
    qd_batch batch;
    item *items;
    size_t count;
    XXH128_canonical_t digest;
    qd_arena *arena;
};

static qd_code add(const qd_bytes *before, bool is_stored, qd_bytes added, qd_arena *scratch, qd_bytes *next,
                   qd_error *error) {
    qd_summary first, second, sum;
    QD_TRY((is_stored ? qd_summary_decode : qd_summary_decode_own)(*before, scratch, &first, error));
    QD_TRY(qd_summary_decode_own(added, scratch, &second, error));
    QD_TRY(qd_summaries_add(&first, &second, scratch, &sum, error));
    return qd_summary_encode(&sum, scratch, next, error);
}

static qd_code fold(const qd_batch *batch, size_t tensor, const qd_bytes *before, bool is_stored,
                    qd_arena *scratch, qd_bytes *next) {
    const item *added = &((const qd_gathering *)batch)->items[tensor];
    *next = added->bytes;
    if (before)
        QD_TRY_IN(add(before, is_stored, added->bytes, scratch, next, batch->error), batch->error,
                  "tensor \"%s\"", added->name);
    return QD_OK;
}

qd_code qd_gathering_new(const char *calibration, const char *batch_id, size_t most, qd_arena *arena,
                         qd_error *error, qd_gathering **gathering) {
    QD_TRY(qd_check_calibration_name(calibration, error));
    if (strlen(batch_id) > QD_MAX_CALIBRATION_NAME)
        return qd_invalid(error, "batch_id has %zu bytes; the most is %d", strlen(batch_id),
                          QD_MAX_CALIBRATION_NAME);
    if (most > QD_MAX_CALIBRATION_TENSORS)
        return qd_fail(error, QD_TOO_LARGE, "there are %zu tensors; a calibration holds at most %d", most,
                       QD_MAX_CALIBRATION_TENSORS);
    *gathering = qd_alloc(arena, sizeof **gathering);
    item *items = qd_alloc(arena, most * sizeof *items);
    if (!*gathering || !items)
        return qd_no_room(arena, error);
    **gathering = (qd_gathering){
        .batch = {.calibration = calibration, .id = batch_id, .fold = fold, .arena = arena, .error = error},
        .items = items,
        .arena = arena};
    return QD_OK;
}

static qd_code keep(const qd_gathering *gathering, const char *name, const qd_summary *summary, item *kept) {
    *kept = (item){.name = name, .outline = *summary};
    kept->outline.bins = nullptr;
    kept->outline.channels = (qd_channels){};
    return qd_summary_encode(summary, gathering->arena, &kept->bytes, gathering->batch.error);
}

qd_code qd_gather(qd_gathering *gathering, const char *name, const qd_summary *summary) {
    if (!*name)
        return qd_invalid(gathering->batch.error,
                          "name is missing; a calibration keeps each tensor by its name");
    if (strlen(name) > QD_MAX_OBSERVED_NAME)
        return qd_invalid(gathering->batch.error, "name has %zu bytes; in a calibration the most is %d",
                          strlen(name), QD_MAX_OBSERVED_NAME);
    return keep(gathering, name, summary, &gathering->items[gathering->count++]);
}

static int by_name(const void *left, const void *right) {
    return strcmp(((const item *)left)->name, ((const item *)right)->name);
}

/* Adds up halves, so that the time does not grow with the square of their number. */
// NOLINTNEXTLINE(misc-no-recursion)
static qd_code add_up(const qd_gathering *gathering, const item *items, size_t count, qd_arena *arena,
                      qd_summary *sum) {
    qd_error *error = gathering->batch.error;
    if (count == 1)
        return qd_summary_decode_own(items->bytes, arena, sum, error);
    QD_TRY(qd_arena_proceed(gathering->arena, error));
    qd_arena scratch = qd_scratch_of(arena);
    qd_summary first, second;
    qd_code code = add_up(gathering, items, count / 2, &scratch, &first);
    if (code == QD_OK)
        code = add_up(gathering, items + count / 2, count - count / 2, &scratch, &second);
    if (code == QD_OK)
        code = qd_summaries_add(&first, &second, arena, sum, error);
    qd_arena_close(&scratch);
    /* No stored state has a part in this. */
    return code == QD_FAILED_PRECONDITION ? error->code = QD_INVALID_ARGUMENT : code;
}

/* Leaves one item for each name, in order. */
static qd_code join_namesakes(qd_gathering *gathering) {
    item *items = gathering->items;
    qsort(items, gathering->count, sizeof *items, by_name);
    size_t joined = 0;
    for (size_t first = 0, end; first < gathering->count; first = end) {
        for (end = first + 1; end < gathering->count && by_name(&items[first], &items[end]) == 0;)
            end++;
        const char *name = items[first].name;
        if (end - first > 1) {
            qd_summary sum;
            QD_TRY_IN(add_up(gathering, items + first, end - first, gathering->arena, &sum),
                      gathering->batch.error, "tensor \"%s\"", name);
            QD_TRY(keep(gathering, name, &sum, &items[first]));
        }
        items[joined++] = items[first];
    }
    gathering->count = joined;
    return QD_OK;
}

static void mix(XXH128_canonical_t *digest, const void *bytes, size_t size) {
    XXH128_canonical_t pair[2] = {*digest};
    XXH128_canonicalFromHash(&pair[1], XXH3_128bits(bytes, size));
    XXH128_canonicalFromHash(digest, XXH3_128bits(pair, sizeof pair));
}

qd_code qd_gathering_finish(qd_gathering *gathering, Quantd__V1__BatchResponse *reply, qd_batch **result) {
    qd_batch *batch = &gathering->batch;
    QD_TRY(join_namesakes(gathering));
    reply->n_tensors = batch->count = gathering->count;
    reply->tensors = qd_messages_new(&quantd__v1__tensor_summary__descriptor, batch->count, gathering->arena);
    batch->tensors = QD_NEW(gathering->arena, const char *, batch->count);
    if (!reply->tensors || !batch->tensors)
        return qd_no_room(gathering->arena, batch->error);
    for (size_t index = 0; index < batch->count; index++) {
        const item *added = &gathering->items[index];
        batch->tensors[index] = added->name;
        reply->tensors[index]->name = (char *)added->name;
        qd_summary_outline(&added->outline, reply->tensors[index]);
        mix(&gathering->digest, added->name, strlen(added->name));
        mix(&gathering->digest, added->bytes.data, added->bytes.size);
    }
    batch->digest = (qd_bytes){&gathering->digest, sizeof gathering->digest};
    batch->is_duplicate = &reply->duplicate;
    *result = batch;
    return QD_OK;
}
