#include "service/spans.h"

#include <inttypes.h>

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

qd_code qd_spans_bind(qd_flow *flow, size_t *shared_bytes) {
    for (size_t index = 0; index < flow->input.count; index++) {
        qd_tensor *tensor = &flow->input.items[index];
        QD_TRY_IN(bind_tensor(flow->context, tensor), &flow->context->error, "tensors[%zu] \"%s\"", index,
                  tensor->name);
        *shared_bytes += tensor->shared ? tensor->data.size : 0;
    }
    return QD_OK;
}

/* Kernels read ahead of where they write, and some read twice, so a tensor cannot be replaced in place. */
static bool overlap(qd_piece first, qd_piece second) {
    const uintptr_t one = (uintptr_t)first.data, other = (uintptr_t)second.data;
    return QD_MAX(one, other) < QD_MIN(one + first.size, other + second.size);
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
    const qd_piece input = tensor->data;
    tensor->data = (qd_piece){.data = tensor->output_bytes, .size = size};
    return overlap(input, tensor->data) ? qd_invalid(error, "output overlaps the tensor's own elements")
                                        : QD_OK;
}
