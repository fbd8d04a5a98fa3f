#include "base/fail.h"
#include "kernels/kernels.h"
#include "quant/params.h"

#include <inttypes.h>

static bool is_narrow(const qd_scheme *scheme, qd_profile profile) {
    static const int narrow_from_bits[QD_PROFILE_COUNT] = {
        [QD_ONNX] = 8, [QD_TORCH] = 33, [QD_TFLITE] = 2, [QD_ONNX_1_31] = 8};
    const qd_dtype_traits *codes = qd_traits(scheme->storage.dtype);
    if (codes->is_float)
        return false;
    return scheme->narrow_range ||
           (scheme->symmetric && codes->is_signed && scheme->storage.bits >= narrow_from_bits[profile]);
}

qd_code qd_scheme_check(const qd_scheme *scheme, qd_error *error) {
    QD_TRY(qd_storage_check(&scheme->storage, error));
    QD_TRY(qd_real_check(scheme->scale_dtype, "scale_dtype", error));
    if (scheme->method != QD_MINMAX && scheme->method != QD_MSE)
        return qd_invalid(error, "method is %d; it must be QD_MINMAX or QD_MSE", (int)scheme->method);
    if (scheme->narrow_range && scheme->storage.max - scheme->storage.min < 2)
        return qd_invalid(error, "narrow_range leaves %s a single code; it needs storage of 2 bits or more",
                          qd_storage_text(&scheme->storage).text);
    if (scheme->granularity != QD_SUB_CHANNEL)
        return QD_OK;
    if (scheme->block_size < 0)
        return qd_invalid(error, "block_size is %" PRId64 "; it must be above 0", scheme->block_size);
    return qd_block_shape_check(&scheme->block_shape, error);
}

static qd_code lay_out_blocks(const qd_scheme *scheme, const qd_shape *shape, qd_params *params,
                              qd_error *error) {
    params->block_shape = scheme->block_shape;
    if (scheme->block_size > 0) {
        int grouped = scheme->axis;
        QD_TRY(qd_axis_fit(&grouped, shape, error));
        params->block_shape.rank = shape->rank;
        for (int axis = 0; axis < shape->rank; axis++)
            params->block_shape.dims[axis] = axis == grouped ? scheme->block_size : 1;
    }
    QD_TRY(qd_blocks_fit(&params->block_shape, shape, &params->scale_shape, error));
    params->count = qd_shape_count(&params->scale_shape);
    return QD_OK;
}

qd_code qd_scheme_params(const qd_scheme *scheme, qd_profile profile, qd_dtype dtype, const qd_shape *shape,
                         qd_params *params, qd_error *error) {
    QD_TRY(qd_scheme_check(scheme, error));
    const qd_dtype codes = scheme->storage.dtype, precision = dtype == QD_F64 ? QD_F64 : QD_F32;
    *params = (qd_params){
        .storage = scheme->storage,
        .expressed = dtype,
        .granularity = scheme->granularity,
        .count = 1,
        .scales.dtype = scheme->scale_dtype ? scheme->scale_dtype : precision,
        .zero_points.dtype = qd_traits(codes)->is_float ? QD_I8 : codes,
    };
    params->storage.min += is_narrow(scheme, profile);
    if (params->storage.min == params->storage.max)
        return qd_invalid(error,
                          "a symmetric scheme of this profile gives up the lowest code, and so needs three");
    if (scheme->granularity == QD_SUB_CHANNEL)
        return lay_out_blocks(scheme, shape, params, error);
    if (scheme->granularity == QD_PER_AXIS) {
        params->axis = scheme->axis;
        QD_TRY(qd_axis_fit(&params->axis, shape, error));
        params->count = shape->dims[params->axis];
    }
    return QD_OK;
}

void qd_range_params(qd_profile profile, const qd_storage *storage, float min, float max, double *scale,
                     int64_t *zero_point) {
    const qd_range_rule rule = {.profile = profile,
                                .symmetric = qd_traits(storage->dtype)->is_float,
                                .storage = *storage,
                                .scale_dtype = QD_F32};
    const double below = min < 0 ? -min : 0, above = max > 0 ? max : 0;
    const double magnitude = QD_MAX(below, above);
    double code = 0;
    qd_kernels_in_use()->solve(&rule, &below, rule.symmetric ? &magnitude : &above, 1, scale, &code);
    *zero_point = (int64_t)code;
}
