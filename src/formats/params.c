#include "formats/params.h"

#include "formats/message.h"

#include <inttypes.h>

qd_code qd_read_real_dtype(const char *name, const char *field, qd_dtype *dtype, qd_error *error) {
    *dtype = QD_NO_DTYPE;
    if (*name && (qd_dtype_parse(name, dtype, error) != QD_OK || !qd_traits(*dtype)->is_real))
        return qd_invalid(error, "%s is \"%.64s\"; it must be f64, f32, f16 or bf16", field, name);
    return QD_OK;
}

qd_code qd_read_nan(const char *name, bool *nan_is_zero, qd_error *error) {
    *nan_is_zero = strcmp(name, "zero") == 0;
    if (*name && !*nan_is_zero && strcmp(name, "error") != 0)
        return qd_invalid(error, "nan is \"%.64s\"; it must be error or zero", name);
    return QD_OK;
}

qd_code qd_read_profile(const char *name, qd_profile *profile, qd_error *error) {
    return *name ? qd_profile_parse(name, profile, error) : QD_OK;
}

static qd_code read_storage(const char *name, qd_dtype codes, qd_storage *storage, qd_error *error) {
    if (*name)
        return qd_storage_parse(name, storage, error);
    *storage = qd_storage_of(codes);
    return QD_OK;
}

/* Block sizes are not a tensor's shape: their product has no bound. */
static qd_code read_sizes(const char *field, const int64_t *sizes, size_t count, qd_shape *shape,
                          qd_error *error) {
    if (count > QD_MAX_RANK)
        return qd_invalid(error, "%s has %zu axes; the most is %d", field, count, QD_MAX_RANK);
    shape->rank = (int)count;
    for (size_t axis = 0; axis < count; axis++) {
        if (sizes[axis] < 0)
            return qd_invalid(error, "%s[%zu] is %" PRId64 "; it must be 0 or more", field, axis,
                              sizes[axis]);
        shape->dims[axis] = sizes[axis];
    }
    return QD_OK;
}

qd_code qd_read_params(const Quantd__V1__Params *message, qd_dtype codes, qd_params *params,
                       qd_error *error) {
    const bool has_axis = message->has_axis_case;
    if (has_axis && message->n_block_shape)
        return qd_invalid(error, "axis and block_shape are both given; give one");
    if (message->n_scale_shape && !message->n_block_shape)
        return qd_invalid(error, "scale_shape is given without block_shape");
    if (message->n_zero_points && message->n_zero_points != message->n_scales)
        return qd_invalid(error, "there are %zu zero_points for %zu scales; give one for each scale, or none",
                          message->n_zero_points, message->n_scales);
    *params = (qd_params){
        .granularity = has_axis                 ? QD_PER_AXIS
                       : message->n_block_shape ? QD_SUB_CHANNEL
                                                : QD_PER_TENSOR,
        .axis = has_axis ? message->axis : 0,
        .count = (int64_t)message->n_scales,
        .scales = {QD_F64, message->scales},
        .zero_points = {QD_I64, message->n_zero_points ? message->zero_points : nullptr},
    };
    QD_TRY(read_storage(message->storage, codes, &params->storage, error));
    if (message->storage_min || message->storage_max)
        QD_TRY(qd_storage_bound(&params->storage, message->storage_min, message->storage_max, error));
    QD_TRY(qd_read_real_dtype(message->expressed, "expressed", &params->expressed, error));
    QD_TRY(
        read_sizes("block_shape", message->block_shape, message->n_block_shape, &params->block_shape, error));
    return read_sizes("scale_shape", message->scale_shape, message->n_scale_shape, &params->scale_shape,
                      error);
}

qd_code qd_read_scheme(const Quantd__V1__Scheme *message, qd_scheme *scheme, qd_error *error) {
    const bool has_axis = message->has_axis_case;
    const bool is_mse = strcmp(message->method, "mse") == 0;
    if (*message->method && !is_mse && strcmp(message->method, "minmax") != 0)
        return qd_invalid(error, "method is \"%.64s\"; it must be minmax or mse", message->method);
    if (message->percentile != 0)
        return qd_invalid(error, "percentile is given, but the method %s takes none",
                          is_mse ? "mse" : "minmax");
    if (message->block_size < 0)
        return qd_invalid(error, "block_size is %" PRId64 "; it must be above 0", message->block_size);
    if (message->n_block_shape && (has_axis || message->block_size))
        return qd_invalid(error, "block_shape and %s are both given; give one",
                          has_axis ? "axis" : "block_size");
    const bool has_blocks = message->block_size || message->n_block_shape;
    *scheme = (qd_scheme){
        .symmetric = message->symmetric,
        .narrow_range = message->narrow_range,
        .granularity = has_blocks ? QD_SUB_CHANNEL
                       : has_axis ? QD_PER_AXIS
                                  : QD_PER_TENSOR,
        .axis = has_axis ? message->axis : -1,
        .block_size = message->block_size,
        .method = is_mse ? QD_MSE : QD_MINMAX,
    };
    QD_TRY(read_storage(message->storage, QD_I8, &scheme->storage, error));
    QD_TRY(
        read_sizes("block_shape", message->block_shape, message->n_block_shape, &scheme->block_shape, error));
    QD_TRY(qd_read_real_dtype(message->scale_dtype, "scale_dtype", &scheme->scale_dtype, error));
    return qd_scheme_check(scheme, error);
}

qd_code qd_read_type(const char *text, qd_arena *arena, qd_mlir_type *type, qd_error *error) {
    const size_t bound = qd_mlir_scale_bound(text);
    double *scales = qd_alloc(arena, bound * sizeof *scales);
    int64_t *zero_points = qd_alloc(arena, bound * sizeof *zero_points);
    if (!scales || !zero_points)
        return qd_no_room(arena, error);
    return qd_mlir_parse(text, scales, zero_points, type, error);
}

/* The array as 64-bit elements of `dtype`, which holds every value of it. */
static void *widened(qd_array array, qd_dtype dtype, int64_t count, qd_arena *arena) {
    if (!array.data)
        return qd_calloc(arena, (size_t)count, 8);
    if (array.dtype == dtype && (uintptr_t)array.data % 8 == 0)
        return (void *)array.data;
    qd_error impossible;
    void *wide = qd_alloc(arena, (size_t)count * 8);
    return wide && qd_convert(array.dtype, array.data, dtype, wide, count, &impossible) == QD_OK ? wide
                                                                                                 : nullptr;
}

Quantd__V1__Params *qd_params_message(const qd_params *params, qd_arena *arena) {
    Quantd__V1__Params *message = qd_message_new(&quantd__v1__params__descriptor, arena);
    if (!message)
        return nullptr;
    message->storage = qd_strdup(arena, qd_storage_text(&params->storage).text);
    message->storage_min = params->storage.min;
    message->storage_max = params->storage.max;
    message->expressed = (char *)qd_traits(params->expressed ? params->expressed : QD_F32)->name;
    message->n_scales = message->n_zero_points = (size_t)params->count;
    message->scales = widened(params->scales, QD_F64, params->count, arena);
    message->zero_points = widened(params->zero_points, QD_I64, params->count, arena);
    if (params->granularity == QD_PER_AXIS) {
        message->has_axis_case = QUANTD__V1__PARAMS__HAS_AXIS_AXIS;
        message->axis = params->axis;
    } else if (params->granularity == QD_SUB_CHANNEL) {
        qd_shape *shapes = QD_NEW(arena, qd_shape, 2);
        if (!shapes)
            return nullptr;
        shapes[0] = params->block_shape;
        shapes[1] = params->scale_shape;
        message->n_block_shape = (size_t)shapes[0].rank;
        message->block_shape = shapes[0].dims;
        message->n_scale_shape = (size_t)shapes[1].rank;
        message->scale_shape = shapes[1].dims;
    }
    return message->storage && message->scales && message->zero_points ? message : nullptr;
}

char *qd_type_text(const qd_mlir_type *type, qd_arena *arena) {
    char *text = qd_alloc(arena, qd_mlir_print_bound(&type->params));
    if (text)
        qd_mlir_print(type, text);
    return text;
}
