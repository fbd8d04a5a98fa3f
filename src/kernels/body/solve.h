/* Each profile's rule from a block's range to its scale and zero point. The loops have no branch that depends
 * on the data, so that the compiler vectorises them. */
#pragma once

#include "kernels/body/doubles.h"

#include <float.h>

constexpr double TFLITE_LEAST_WIDTH = 1e-6;
constexpr double TORCH_LEAST_SCALE = 0x1p-23;

typedef struct {
    double qmin, qmax;
    double steps;  /* between those */
    double middle; /* the symmetric zero point */
    double shift;  /* tflite derives unsigned codes from signed ones */
    double least_scale, greatest_scale;
    bool is_double;
    bool is_usual; /* no range is so narrow or so wide that a special case or a clamp applies */
} rule_terms;

STAGE rule_terms terms_of(const qd_range_rule *rule) {
    const qd_storage *storage = &rule->storage;
    const bool is_unsigned = storage->dtype == QD_U8 || storage->dtype == QD_U16 || storage->dtype == QD_U32;
    const double middle = (double)(storage->min + storage->max) / 2;
    rule_terms terms = {
        .qmin = (double)storage->min,
        .qmax = (double)storage->max,
        .steps = (double)(storage->max - storage->min),
        .is_double = rule->is_double,
        .middle =
            rule->profile == QD_TORCH && is_unsigned && storage->bits < 8 ? floor(middle) : rint(middle),
        .shift = is_unsigned ? qd_power_of_two(storage->bits - 1) : 0,
        .least_scale = rule->scale_dtype == QD_F64 ? DBL_TRUE_MIN : FLT_TRUE_MIN,
        .greatest_scale = rule->scale_dtype == QD_F64 ? DBL_MAX : FLT_MAX,
    };
    if (rule->scale_dtype == QD_F16 || rule->scale_dtype == QD_BF16) {
        const qd_small_float format = qd_small_float_of(rule->scale_dtype);
        terms.least_scale = qd_small_float_value(format, 1);
        terms.greatest_scale = qd_small_float_value(format, format.largest);
    }
    return terms;
}

/* Returns the zero point. Neither that nor the scale is clamped yet. */
STAGE double solve_one(qd_profile profile, bool symmetric, const rule_terms *terms, double below,
                       double above, double *scale) {
    const bool is_double = terms->is_double, is_usual = terms->is_usual;
    if (profile == QD_TFLITE && !is_usual) {
        const double margin = !symmetric && above + below < TFLITE_LEAST_WIDTH ? TFLITE_LEAST_WIDTH : 0;
        above = symmetric ? greater(above, TFLITE_LEAST_WIDTH / 2) : above + margin;
        below = symmetric ? above : below + margin;
    }
    const double steps = terms->steps, largest = is_double ? DBL_MAX : FLT_MAX;
    const double width = in_precision(is_double || profile == QD_ONNX_1_31,
                                      in_precision(is_double, above) + in_precision(is_double, below));
    const double step =
        is_usual ? width / steps
                 : lesser(width > largest ? above / steps + below / steps : width / steps, largest);
    *scale = in_precision(is_double, step);
    if (profile == QD_TORCH) {
        *scale = is_usual ? *scale : greater(*scale, TORCH_LEAST_SCALE);
        return symmetric ? terms->middle : terms->qmin + rint(in_precision(is_double, below / *scale));
    }
    if (profile == QD_TFLITE) {
        const double from_shift = in_precision(is_double, (terms->qmin - terms->shift) + below / *scale);
        return symmetric ? terms->middle : terms->shift + double_round_away(from_shift);
    }
    const bool is_tiny = !is_usual && step < (is_double ? DBL_MIN : FLT_MIN);
    const double zero_point = symmetric ? terms->middle : rint(terms->qmin + below / step);
    *scale = is_tiny ? 1 : *scale;
    return is_tiny ? 0 : zero_point;
}

STAGE double solve_within(qd_profile profile, bool symmetric, const rule_terms *terms, double below,
                          double above, double *scale) {
    double unclamped;
    const double zero_point = solve_one(profile, symmetric, terms, below, above, &unclamped);
    *scale = lesser(greater(unclamped, terms->least_scale), terms->greatest_scale);
    return lesser(greater(zero_point, terms->qmin), terms->qmax);
}

static bool solve(const qd_range_rule *rule, const double *below, const double *above, int64_t count,
                  double *restrict scales, double *restrict zero_points) {
    below = rule->symmetric ? above : below;
    if (any_outside(64, above, 0, count, 0, qd_double_bits(DBL_MAX)) ||
        (!rule->symmetric && any_outside(64, below, 0, count, 0, qd_double_bits(DBL_MAX))))
        return false;
    const rule_terms terms = terms_of(rule);
    AS_CONSTANT (profile, QD_ONNX, QD_PROFILE_COUNT - 1, rule->profile)
        AS_CONSTANT (symmetric, false, true, rule->symmetric)
            for (int64_t i = 0; i < count; i++)
                zero_points[i] = solve_within(profile, symmetric, &terms, below[i], above[i], &scales[i]);
    return true;
}
