#include "service/spans.h"

#include <inttypes.h>
#include <stdlib.h>

static qd_code find(qd_context *context, const Quantd__V1__Span *span, size_t size, void **bytes) {
    return qd_regions_use(context->service->regions, context->peer, span->region, span->offset, (int64_t)size,
                          &context->arena, bytes, &context->error);
}

static qd_code bind_tensor(qd_context *context, qd_tensor *tensor) {
    qd_error *error = &context->error;
    if (tensor->shared)
        QD_TRY_IN(find(context, tensor->shared, tensor->data.size, &tensor->data.data), error, "shared");
    if (tensor->output)
        QD_TRY_IN(find(context, tensor->output, (size_t)tensor->output->size, &tensor->output_bytes), error,
                  "output");
    return QD_OK;
}

typedef struct {
    uintptr_t begin, end;
    size_t tensor;
    bool is_output;
} extent;

static int compare_beginnings(const void *left, const void *right) {
    const uintptr_t one = ((const extent *)left)->begin, other = ((const extent *)right)->begin;
    return (one > other) - (one < other);
}

static extent *add_extent(extent *next, const Quantd__V1__Span *span, const void *bytes, size_t tensor,
                          bool is_output) {
    if (span && span->size)
        *next++ = (extent){(uintptr_t)bytes, (uintptr_t)bytes + (size_t)span->size, tensor, is_output};
    return next;
}

/* Kernels read ahead of where they write, and some read twice, so not even a tensor's own room will do. */
static qd_code check_overlaps(qd_context *context, const qd_tensors *tensors) {
    extent *all = QD_NEW(&context->arena, extent, 2 * tensors->count), *end = all;
    if (!all)
        return qd_no_room(&context->arena, &context->error);
    for (size_t index = 0; index < tensors->count; index++) {
        const qd_tensor *tensor = &tensors->items[index];
        end = add_extent(end, tensor->shared, tensor->data.data, index, false);
        end = add_extent(end, tensor->output, tensor->output_bytes, index, true);
    }
    qsort(all, (size_t)(end - all), sizeof *all, compare_beginnings);
    /* An output that has passed reaches further than all before it, so one look back is enough. */
    for (const extent *furthest = all, *next = all + 1; next < end; next++) {
        const extent *output = next->is_output ? next : furthest, *other = next->is_output ? furthest : next;
        if (next->begin < furthest->end && output->is_output)
            return qd_invalid(&context->error, "the output of tensors[%zu] overlaps the %s of tensors[%zu]",
                              output->tensor, other->is_output ? "output" : "elements", other->tensor);
        furthest = next->end > furthest->end ? next : furthest;
    }
    return QD_OK;
}

qd_code qd_spans_bind(qd_flow *flow, size_t *shared_bytes) {
    qd_context *context = flow->context;
    const int64_t limit = context->service->limits->max_file_bytes;
    bool has_output = false;
    for (size_t index = 0; index < flow->input.count; index++) {
        qd_tensor *tensor = &flow->input.items[index];
        QD_TRY_IN(bind_tensor(context, tensor), &context->error, "tensors[%zu] \"%s\"", index, tensor->name);
        has_output |= tensor->output != nullptr;
        *shared_bytes += tensor->shared ? tensor->data.size : 0;
    }
    if (*shared_bytes > (size_t)limit)
        return qd_fail(&context->error, QD_TOO_LARGE,
                       "the shared tensors have %zu bytes; the limit is %" PRId64, *shared_bytes, limit);
    return has_output ? check_overlaps(context, &flow->input) : QD_OK;
}

qd_code qd_place_output(qd_flow *flow, qd_tensor *tensor) {
    qd_error *error = &flow->context->error;
    const size_t size = qd_tensor_bytes(tensor);
    tensor->shared = tensor->output;
    if (!tensor->output)
        return qd_spool_reserve(flow->spool, size, &tensor->data, error);
    if ((size_t)tensor->output->size < size)
        return qd_invalid(error, "output has %" PRId64 " bytes, but %s of shape %s takes %zu",
                          tensor->output->size, qd_traits(tensor->dtype)->name,
                          qd_shape_text(&tensor->shape).text, size);
    tensor->data = (qd_piece){.data = tensor->output_bytes, .size = size};
    return QD_OK;
}
