/* Each profile's rule from a block's range to its scale and zero point. The loops have no branch that depends
 * on the data, so that the compiler vectorises them. */
#pragma once

#include "kernels/body/doubles.h"

#include <float.h>

typedef struct {
    double qmin, qmax;
    double middle; /* the symmetric zero point */
    double shift;  /* tflite derives unsigned codes from signed ones */
    double least_scale, greatest_scale;
    bool is_double;
    bool may_overflow; /* the width of a range */
} rule_terms;

STAGE rule_terms terms_of(const qd_range_rule *rule) {
    const qd_storage *storage = &rule->storage;
    const bool is_unsigned = storage->dtype == QD_U8 || storage->dtype == QD_U16 || storage->dtype == QD_U32;
    const double middle = (double)(storage->min + storage->max) / 2;
    rule_terms terms = {
        .qmin = (double)storage->min,
        .qmax = (double)storage->max,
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

/* Returns the zero point, before it is clamped. */
STAGE double solve_one(qd_profile profile, bool symmetric, const rule_terms *terms, double lo, double hi,
                       double *scale) {
    const bool is_double = terms->is_double;
    if (profile == QD_TFLITE) {
        const double margin = !symmetric && hi - lo < 1e-6 ? 1e-6 : 0;
        hi = symmetric ? greater(hi, 5e-7) : hi + margin;
        lo = symmetric ? -hi : lo - margin;
    }
    const double steps = terms->qmax - terms->qmin, largest = is_double ? DBL_MAX : FLT_MAX;
    const double width = in_precision(is_double || profile == QD_ONNX_1_31,
                                      in_precision(is_double, hi) - in_precision(is_double, lo));
    const double step =
        lesser(terms->may_overflow && width > largest ? hi / steps - lo / steps : width / steps, largest);
    *scale = in_precision(is_double, step);
    if (profile == QD_TORCH) {
        *scale = greater(*scale, 0x1p-23);
        return symmetric ? terms->middle : terms->qmin - rint(in_precision(is_double, lo / *scale));
    }
    if (profile == QD_TFLITE) {
        const double from_shift = in_precision(is_double, (terms->qmin - terms->shift) - lo / *scale);
        return symmetric ? terms->middle : terms->shift + double_round_away(from_shift);
    }
    const bool is_tiny = step < (is_double ? DBL_MIN : FLT_MIN);
    const double zero_point = symmetric ? terms->middle : rint(terms->qmin - lo / step);
    *scale = is_tiny ? 1 : *scale;
    return is_tiny ? 0 : zero_point;
}

STAGE void solve_all(qd_profile profile, bool symmetric, rule_terms terms, const double *below,
                     const double *above, int64_t count, double *restrict scales,
                     double *restrict zero_points) {
    for (int64_t i = 0; i < count; i++) {
        double scale;
        const double lo = -(symmetric ? above[i] : below[i]);
        const double zero_point = solve_one(profile, symmetric, &terms, lo, above[i], &scale);
        scales[i] = lesser(greater(scale, terms.least_scale), terms.greatest_scale);
        zero_points[i] = lesser(greater(zero_point, terms.qmin), terms.qmax);
    }
}

static bool reach_within(const qd_range_rule *rule, const double *below, const double *above, int64_t count,
                         double limit) {
    return !any_outside(64, above, 0, count, 0, qd_double_bits(limit)) &&
           (rule->symmetric || !any_outside(64, below, 0, count, 0, qd_double_bits(limit)));
}

static bool solve(const qd_range_rule *rule, const double *below, const double *above, int64_t count,
                  double *scales, double *zero_points) {
    const bool is_usual = !rule->is_double && reach_within(rule, below, above, count, FLT_MAX / 2);
    if (!is_usual && !reach_within(rule, below, above, count, DBL_MAX))
        return false;
    rule_terms terms = terms_of(rule);
    AS_CONSTANT (profile, QD_ONNX, QD_PROFILE_COUNT - 1, rule->profile)
        AS_CONSTANT (symmetric, false, true, rule->symmetric)
            AS_CONSTANT (usual, false, true, is_usual) {
                terms.is_double = !usual && rule->is_double;
                terms.may_overflow = !usual;
                solve_all(profile, symmetric, terms, below, above, count, scales, zero_points);
            }
    return true;
}
