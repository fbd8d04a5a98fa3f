#include "quant/params.h"

#include "base/fail.h"
#include "kernels/kernels.h"
#include "kernels/small_float.h"
#include "quant/elements.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

static const char *const profile_names[QD_PROFILE_COUNT] = {"onnx", "torch", "tflite", "onnx-1.31"};

qd_code qd_profile_parse(const char *name, qd_profile *profile, qd_error *error) {
    for (qd_profile candidate = QD_ONNX; candidate < QD_PROFILE_COUNT; candidate++)
        if (strcmp(name, profile_names[candidate]) == 0) {
            *profile = candidate;
            return QD_OK;
        }
    return qd_invalid(error, "profile is \"%.64s\"; it must be onnx, onnx-1.31, torch or tflite", name);
}

const char *qd_profile_name(qd_profile profile) {
    return profile_names[profile];
}

double qd_params_scale(const qd_params *params, int64_t index) {
    return qd_element(params->scales.dtype, params->scales.data, index);
}

int64_t qd_params_zero_point(const qd_params *params, int64_t index) {
    const qd_array zero_points = params->zero_points;
    return zero_points.data ? qd_integer_element(zero_points.dtype, zero_points.data, index) : 0;
}

qd_code qd_storage_check(const qd_storage *storage, qd_error *error) {
    const bool has_width = storage->bits >= 1 && storage->bits <= 32;
    if (!has_width || qd_storage_type(storage).dtype != storage->dtype || !qd_traits(storage->dtype)->is_code)
        return qd_invalid(error, "storage has %d bits in %s; make it with qd_storage_parse", storage->bits,
                          qd_traits(storage->dtype)->name);
    qd_storage bounded = *storage;
    return qd_storage_bound(&bounded, storage->min, storage->max, error);
}

qd_code qd_real_check(qd_dtype dtype, const char *field, qd_error *error) {
    if (dtype != QD_NO_DTYPE && !qd_traits(dtype)->is_real)
        return qd_invalid(error, "%s is %s; it must be f64, f32, f16 or bf16", field, qd_traits(dtype)->name);
    return QD_OK;
}

qd_code qd_block_shape_check(const qd_shape *block_shape, qd_error *error) {
    for (int axis = 0; axis < block_shape->rank; axis++)
        if (block_shape->dims[axis] < 0)
            return qd_invalid(error,
                              "block_shape[%d] is %" PRId64 "; it must be above 0, or 0 for the whole axis",
                              axis, block_shape->dims[axis]);
    return QD_OK;
}

static double scales_in(const qd_shape *scale_shape) {
    double count = 1; /* a double, since an empty tensor's other dimensions have no bound on their product */
    for (int axis = 0; axis < scale_shape->rank; axis++)
        count *= (double)scale_shape->dims[axis];
    return count;
}

static qd_code check_blocks(const qd_params *params, qd_error *error) {
    const qd_shape *blocks = &params->block_shape, *scales = &params->scale_shape;
    QD_TRY(qd_block_shape_check(blocks, error));
    if (scales->rank == 0)
        return QD_OK;
    if (scales->rank != blocks->rank)
        return qd_invalid(error, "scale_shape %s and block_shape %s must have the same rank",
                          qd_shape_text(scales).text, qd_shape_text(blocks).text);
    if (scales_in(scales) != (double)params->count)
        return qd_invalid(error, "there are %" PRId64 " scales, but scale_shape %s holds %.0f", params->count,
                          qd_shape_text(scales).text, scales_in(scales));
    for (int axis = 0; axis < blocks->rank; axis++)
        if (blocks->dims[axis] == 0 && scales->dims[axis] != 1)
            return qd_invalid(error,
                              "scale_shape[%d] is %" PRId64
                              "; it must be 1, since block_shape[%d] is 0, the whole axis",
                              axis, scales->dims[axis], axis);
    return QD_OK;
}

/* Positive floats are in the order of their bits, so scales are checked as integers. */
static int64_t find_bad_scale(qd_array scales, int64_t count, qd_dtype precision) {
    uint64_t least = 1, greatest = 0x7f7fffff;
    if (scales.dtype == QD_F16 || scales.dtype == QD_BF16) {
        greatest = qd_small_float_of(scales.dtype).largest;
    } else if (scales.dtype == QD_F64 && precision == QD_F64) {
        greatest = qd_double_bits(DBL_MAX);
    } else if (scales.dtype == QD_F64) { /* the ties that round to an f32 of 0 and of infinity */
        least = qd_double_bits(0x1p-150) + 1;
        greatest = qd_double_bits(0x1.ffffffp127) - 1;
    }
    return qd_kernels_in_use()->find_outside(qd_traits(scales.dtype)->bits, scales.data, count, least,
                                             greatest - least);
}

static int64_t find_bad_zero_point(qd_array zero_points, int64_t count, int64_t min, int64_t max) {
    const qd_dtype_traits *traits = qd_traits(zero_points.dtype);
    const qd_storage held = qd_storage_integer(traits->is_signed, QD_MIN(traits->bits, 32));
    if (traits->bits < 64 || !traits->is_signed)
        min = QD_MAX(min, held.min);
    if (traits->bits < 64)
        max = QD_MIN(max, held.max);
    return qd_kernels_in_use()->find_outside(traits->bits, zero_points.data, count, (uint64_t)min,
                                             (uint64_t)(max - min));
}

static qd_code check_scales(const qd_params *params, qd_dtype precision, qd_error *error) {
    const qd_array scales = params->scales;
    if (!scales.data || !qd_traits(scales.dtype)->is_real)
        return qd_invalid(error, "scales have the dtype %s; it must be f64, f32, f16 or bf16",
                          qd_traits(scales.data ? scales.dtype : QD_NO_DTYPE)->name);
    const int64_t index = find_bad_scale(scales, params->count, precision);
    if (index == params->count)
        return QD_OK;
    const double scale = qd_params_scale(params, index);
    const char *once_rounded = !(isfinite(scale) && scale > 0) ? ""
                               : scale < 1                     ? ", which is 0 in f32"
                                                               : ", which is infinite in f32";
    return qd_invalid(error, "scales[%" PRId64 "] is %s%s; a scale must be finite and above zero", index,
                      qd_element_text(scales.dtype, scales.data, index).text, once_rounded);
}

static qd_code check_zero_points(const qd_params *params, qd_error *error) {
    const qd_array zero_points = params->zero_points;
    const qd_dtype_traits *traits = qd_traits(zero_points.dtype);
    if (traits->is_float || traits->bits < 8 || zero_points.dtype == QD_BOOL)
        return qd_invalid(error, "zero_points have the dtype %s; it must be an integer of 8 bits or more",
                          traits->name);
    const qd_storage type = qd_storage_type(&params->storage);
    const bool is_float = qd_traits(type.dtype)->is_float;
    const int64_t index =
        find_bad_zero_point(zero_points, params->count, is_float ? 0 : type.min, is_float ? 0 : type.max);
    if (index == params->count)
        return QD_OK;
    const qd_label value = qd_element_text(zero_points.dtype, zero_points.data, index);
    if (is_float)
        return qd_invalid(error, "zero_points[%" PRId64 "] is %s; for %s it must be 0", index, value.text,
                          qd_storage_text(&type).text);
    return qd_invalid(error, "zero_points[%" PRId64 "] is %s; for %s it must be from %" PRId64 " to %" PRId64,
                      index, value.text, qd_storage_text(&type).text, type.min, type.max);
}

qd_code qd_params_check(const qd_params *params, qd_dtype precision, qd_error *error) {
    QD_TRY(qd_storage_check(&params->storage, error));
    QD_TRY(qd_real_check(params->expressed, "expressed", error));
    if (params->granularity == QD_PER_TENSOR && params->count < 1)
        return qd_invalid(error, "scales is empty; give one scale, or several with axis or block_shape");
    if (params->granularity == QD_PER_TENSOR && params->count > 1)
        return qd_invalid(error, "there are %" PRId64 " scales; give one, or give axis or block_shape",
                          params->count);
    if (params->granularity == QD_SUB_CHANNEL)
        QD_TRY(check_blocks(params, error));
    if (params->count == 0)
        return QD_OK; /* right for an axis of length 0 */
    QD_TRY(check_scales(params, precision, error));
    return params->zero_points.data ? check_zero_points(params, error) : QD_OK;
}

qd_code qd_axis_fit(int *axis, const qd_shape *shape, qd_error *error) {
    if (shape->rank == 0)
        return qd_invalid(error, "axis is %d, but a tensor of shape [] has no axes", *axis);
    if (*axis < -shape->rank || *axis >= shape->rank)
        return qd_invalid(error, "axis is %d; for shape %s it must be from %d to %d", *axis,
                          qd_shape_text(shape).text, -shape->rank, shape->rank - 1);
    *axis += *axis < 0 ? shape->rank : 0;
    return QD_OK;
}

qd_code qd_blocks_fit(const qd_shape *block_shape, const qd_shape *shape, qd_shape *scale_shape,
                      qd_error *error) {
    if (block_shape->rank != shape->rank)
        return qd_invalid(error, "block_shape is %s; for shape %s it must have %d block sizes",
                          qd_shape_text(block_shape).text, qd_shape_text(shape).text, shape->rank);
    *scale_shape = (qd_shape){.rank = shape->rank};
    for (int axis = 0; axis < shape->rank; axis++) {
        const int64_t size = shape->dims[axis], block = block_shape->dims[axis];
        scale_shape->dims[axis] = block == 0 ? 1 : size / block + (size % block != 0);
    }
    if (scales_in(scale_shape) > (double)QD_MAX_ELEMENTS)
        return qd_invalid(error, "block_shape %s gives shape %s more than 2^48 scales",
                          qd_shape_text(block_shape).text, qd_shape_text(shape).text);
    return QD_OK;
}

static qd_code fit_blocks(qd_params *params, const qd_shape *shape, qd_error *error) {
    const qd_shape *given = &params->scale_shape;
    qd_shape needed;
    QD_TRY(qd_blocks_fit(&params->block_shape, shape, &needed, error));
    if (given->rank && !qd_shape_equal(given, &needed))
        return qd_invalid(error, "scale_shape is %s; for shape %s in blocks of %s it must be %s",
                          qd_shape_text(given).text, qd_shape_text(shape).text,
                          qd_shape_text(&params->block_shape).text, qd_shape_text(&needed).text);
    if (params->count != qd_shape_count(&needed))
        return qd_invalid(error, "there are %" PRId64 " scales; shape %s in blocks of %s needs %" PRId64,
                          params->count, qd_shape_text(shape).text, qd_shape_text(&params->block_shape).text,
                          qd_shape_count(&needed));
    params->scale_shape = needed;
    return QD_OK;
}

qd_code qd_params_fit(qd_params *params, const qd_shape *shape, qd_error *error) {
    if (params->granularity == QD_SUB_CHANNEL)
        return fit_blocks(params, shape, error);
    if (params->granularity == QD_PER_TENSOR)
        return QD_OK;
    QD_TRY(qd_axis_fit(&params->axis, shape, error));
    if (params->count != shape->dims[params->axis])
        return qd_invalid(error, "there are %" PRId64 " scales; axis %d of shape %s needs %" PRId64,
                          params->count, params->axis, qd_shape_text(shape).text, shape->dims[params->axis]);
    return QD_OK;
}
