#include "formats/tensor.h"

#include <inttypes.h>

qd_code qd_tensors_init(qd_tensors *tensors, size_t count, qd_arena *arena, qd_error *error) {
    if (count > QD_MAX_TENSORS)
        return qd_fail(error, QD_TOO_LARGE, "there are %zu tensors; one request takes at most %d", count,
                       QD_MAX_TENSORS);
    *tensors =
        (qd_tensors){.items = QD_NEW(arena, qd_tensor, count), .count = count, .model = "", .profile = ""};
    return tensors->items ? QD_OK : qd_no_room(arena, error);
}

size_t qd_tensor_bytes(const qd_tensor *tensor) {
    return qd_dtype_bytes(tensor->dtype, qd_shape_count(&tensor->shape));
}

qd_code qd_tensor_describe(const Quantd__V1__Tensor *message, qd_arena *arena, qd_tensor *tensor,
                           qd_error *error) {
    tensor->name = message->name;
    if (!*message->dtype)
        return qd_invalid(error, "dtype is missing; give one such as f32");
    QD_TRY(qd_dtype_parse(message->dtype, &tensor->dtype, error));
    QD_TRY(qd_shape_init(&tensor->shape, message->shape, message->n_shape, error));
    if (!message->params)
        return QD_OK;
    tensor->params = QD_NEW(arena, qd_params, 1);
    if (!tensor->params)
        return qd_no_room(arena, error);
    QD_TRY_IN(qd_read_params(message->params, qd_traits(tensor->dtype)->is_code ? tensor->dtype : QD_I8,
                             tensor->params, error),
              error, "params");
    return QD_OK;
}

static qd_code read_elements(const Quantd__V1__Tensor *message, qd_arena *arena, qd_tensor *tensor,
                             qd_error *error) {
    const int64_t count = qd_shape_count(&tensor->shape);
    tensor->data.size = qd_tensor_bytes(tensor);
    tensor->shared = message->shared;
    tensor->output = message->output;
    tensor->as_values = !message->has_data_case && !message->shared;
    if (!!message->n_values + !!message->has_data_case + !!message->shared > 1)
        return qd_invalid(error, "more than one of values, data and shared is given; give one");
    if (!tensor->as_values) {
        const size_t size = message->shared ? (size_t)message->shared->size : message->data.len;
        if (size != tensor->data.size)
            return qd_invalid(error, "%s has %zu bytes, but %s of shape %s takes %zu",
                              message->shared ? "shared" : "data", size, message->dtype,
                              qd_shape_text(&tensor->shape).text, tensor->data.size);
        tensor->data.data = count ? message->data.data : (void *)"";
        return QD_OK;
    }
    if (message->n_values != (size_t)count)
        return qd_invalid(error, "there are %zu values, but shape %s holds %" PRId64, message->n_values,
                          qd_shape_text(&tensor->shape).text, count);
    tensor->data.data = qd_alloc(arena, tensor->data.size);
    if (!tensor->data.data)
        return qd_no_room(arena, error);
    if (count)
        QD_TRY_IN(qd_convert(QD_F64, message->values, tensor->dtype, tensor->data.data, count, error), error,
                  "values");
    return QD_OK;
}

static qd_code read_tensor(const Quantd__V1__Tensor *message, qd_arena *arena, qd_tensor *tensor,
                           qd_error *error) {
    QD_TRY(qd_tensor_describe(message, arena, tensor, error));
    return read_elements(message, arena, tensor, error);
}

qd_code qd_tensors_read(Quantd__V1__Tensor *const *messages, size_t count, qd_arena *arena,
                        qd_tensors *tensors, qd_error *error) {
    QD_TRY(qd_tensors_init(tensors, count, arena, error));
    for (size_t index = 0; index < count; index++)
        QD_TRY_IN(read_tensor(messages[index], arena, &tensors->items[index], error), error,
                  "tensors[%zu] \"%s\"", index, messages[index]->name);
    return QD_OK;
}

static qd_code write_elements(const qd_tensor *tensor, qd_arena *arena, Quantd__V1__Tensor *message,
                              qd_error *error) {
    if (tensor->shared) {
        message->shared = QD_NEW(arena, Quantd__V1__Span, 1);
        if (!message->shared)
            return qd_no_room(arena, error);
        *message->shared = *tensor->shared;
        message->shared->size = (int64_t)tensor->data.size;
        return QD_OK;
    }
    if (!tensor->as_values || qd_traits(tensor->dtype)->bits < 8) {
        message->has_data_case = QUANTD__V1__TENSOR__HAS_DATA_DATA;
        message->data = (ProtobufCBinaryData){tensor->data.size, tensor->data.data};
        return QD_OK;
    }
    const int64_t count = qd_shape_count(&tensor->shape);
    message->n_values = (size_t)count;
    message->values = qd_alloc(arena, message->n_values * sizeof(double));
    if (!message->values)
        return qd_no_room(arena, error);
    return qd_convert(tensor->dtype, tensor->data.data, QD_F64, message->values, count, error);
}

qd_code qd_tensor_write(const qd_tensor *tensor, bool whole, qd_arena *arena, Quantd__V1__Tensor *message,
                        qd_error *error) {
    message->name = (char *)tensor->name;
    message->dtype = (char *)qd_traits(tensor->dtype)->name;
    message->n_shape = (size_t)tensor->shape.rank;
    message->shape = (int64_t *)tensor->shape.dims;
    message->clipped = tensor->clipped;
    if (tensor->is_measured) {
        message->has_sqnr_db_case = QUANTD__V1__TENSOR__HAS_SQNR_DB_SQNR_DB;
        message->sqnr_db = tensor->sqnr_db;
    }
    if (tensor->params) {
        qd_params params = *tensor->params;
        if (!whole)
            params.count = 0;
        message->params = qd_params_message(&params, arena);
        if (!message->params)
            return qd_no_room(arena, error);
    }
    return whole ? write_elements(tensor, arena, message, error) : QD_OK;
}
