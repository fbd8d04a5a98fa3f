/* What MLIR can spell, and what it accepts for a tensor. */
#include "quant/mlir.h"

#include "base/fail.h"
#include "quant/elements.h"

#include <float.h>
#include <inttypes.h>

qd_dtype qd_mlir_scale_dtype(const qd_params *params) {
    if (params->granularity != QD_SUB_CHANNEL)
        return QD_F64;
    return params->expressed ? params->expressed : QD_F32;
}

double qd_mlir_round(double value, qd_dtype dtype) {
    double element;
    qd_write_doubles(dtype, &element, 0, 1, &value);
    return qd_element(dtype, &element, 0);
}

qd_code qd_mlir_check_range(double scale, double written, qd_dtype expressed, qd_error *error) {
    static const struct {
        double min, max;
    } ranges[] = {[QD_F64] = {DBL_TRUE_MIN, DBL_MAX},
                  [QD_F32] = {FLT_TRUE_MIN, FLT_MAX},
                  [QD_F16] = {0x1p-24, 65504},
                  [QD_BF16] = {0x1p-133, 0x1.fep127}};
    if (scale >= ranges[expressed].min && scale <= ranges[expressed].max)
        return QD_OK;
    return qd_invalid(error, "the scale is %s; for the expressed type %s it must be from %s to %s",
                      qd_number_text(written).text, qd_traits(expressed)->name,
                      qd_number_text(ranges[expressed].min).text, qd_number_text(ranges[expressed].max).text);
}

static qd_code verify_scales(const qd_params *params, qd_error *error) {
    const qd_dtype expressed = params->expressed ? params->expressed : QD_F32,
                   kept = qd_mlir_scale_dtype(params);
    for (int64_t index = 0; index < params->count; index++) {
        const double scale = qd_params_scale(params, index);
        QD_TRY_IN(qd_mlir_check_range(scale, scale, expressed, error), error, "scales[%" PRId64 "]", index);
        if (kept != QD_F64 && qd_mlir_round(scale, kept) != scale)
            return qd_invalid(
                error,
                "scales[%" PRId64
                "] is %s; MLIR keeps sub-channel scales in the expressed type, and %s would make it %s",
                index, qd_number_text(scale).text, qd_traits(kept)->name,
                qd_number_text(qd_mlir_round(scale, kept)).text);
    }
    return QD_OK;
}

static qd_code verify_blocks(const qd_shape *blocks, const qd_shape *shape, qd_error *error) {
    for (int axis = 0; axis < QD_MIN(blocks->rank, shape->rank); axis++) {
        if (shape->dims[axis] == 0)
            return qd_invalid(error, "shape %s is empty; MLIR has no sub-channel type for an empty tensor",
                              qd_shape_text(shape).text);
        if (blocks->dims[axis] && shape->dims[axis] % blocks->dims[axis])
            return qd_invalid(error,
                              "the block size %" PRId64
                              " does not divide axis %d of shape %s; MLIR has no short last block",
                              blocks->dims[axis], axis, qd_shape_text(shape).text);
    }
    return QD_OK;
}

qd_code qd_mlir_verify(qd_params *params, const qd_shape *shape, qd_error *error) {
    QD_TRY(qd_params_check(params, params->expressed == QD_F64 ? QD_F64 : QD_F32, error));
    if (qd_traits(params->storage.dtype)->is_float)
        return qd_invalid(error, "storage is %s; MLIR has only integer storage types",
                          qd_storage_text(&params->storage).text);
    if (shape && params->granularity == QD_SUB_CHANNEL)
        QD_TRY(verify_blocks(&params->block_shape, shape, error));
    if (shape)
        QD_TRY(qd_params_fit(params, shape, error));
    if (params->count == 0)
        return qd_invalid(error, "scales is empty; an MLIR type has at least one");
    if (params->granularity == QD_PER_AXIS && params->axis < 0)
        return qd_invalid(error, "axis is %d; MLIR counts axes from 0, so give it that way or give a shape",
                          params->axis);
    if (params->granularity == QD_SUB_CHANNEL && params->scale_shape.rank == 0)
        return qd_invalid(error,
                          "scale_shape is missing; MLIR nests the scales by it, so give it or a shape");
    return verify_scales(params, error);
}
