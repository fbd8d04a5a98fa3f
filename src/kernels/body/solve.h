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

static bool solve(const qd_range_rule *rule, const double *below, const double *above, int64_t count,
                  double *restrict scales, double *restrict zero_points) {
    below = rule->symmetric ? above : below;
    if (any_outside(64, above, 0, count, 0, qd_double_bits(DBL_MAX)) ||
        any_outside(64, below, 0, count, 0, qd_double_bits(DBL_MAX)))
        return false;
    const rule_terms terms = terms_of(rule);
    AS_CONSTANT (profile, QD_ONNX, QD_PROFILE_COUNT - 1, rule->profile)
        AS_CONSTANT (symmetric, false, true, rule->symmetric)
            for (int64_t i = 0; i < count; i++) {
                double scale;
                const double zero_point = solve_one(profile, symmetric, &terms, below[i], above[i], &scale);
                scales[i] = lesser(greater(scale, terms.least_scale), terms.greatest_scale);
                zero_points[i] = lesser(greater(zero_point, terms.qmin), terms.qmax);
            }
    return true;
}

STAGE bool is_group_usual(const float *below, const float *above, words least, words greatest) {
    words outside = {};
    EACH (v) {
        const words longer = signed_maximum(load_words(below + v * LANES), load_words(above + v * LANES));
        outside |= (longer - least) | (greatest - longer);
    }
    return !any_bit(outside, splat_word(SIGN));
}

/* Every profile's zero point is the code nearest to where 0 falls. They part only near a tie, so an f32 tells
 * the rest, at a fraction of the cost. Returns false if it cannot tell them all. */
STAGE bool tell_zero_points(const rule_terms *terms, const float *below, const floats *scales,
                            words *zero_points) {
    const words doubtful = bits_of(splat((float)(0.5 - terms->steps * 0x1p-21)));
    words any_doubt = {};
    EACH (v) {
        const floats steps = load(below + v * LANES) / scales[v];
        const words nearest = to_integers(steps);
        any_doubt |= doubtful - (bits_of(steps - to_floats(nearest)) & ~SIGN);
        zero_points[v] = nearest + (uint32_t)(int32_t)terms->qmin;
    }
    return !any_bit(any_doubt, splat_word(SIGN));
}

/* Where its operands are seen to be f32s, the compiler does each step of solve_one in f32. */
STAGE void solve_group(qd_profile profile, bool symmetric, rule_terms terms, const float *below,
                       const float *above, floats *scales, words *zero_points) {
    terms.is_usual = true;
    terms.is_double = false;
    terms.steps = (float)terms.steps;
    double scale;
    float singles[GROUP];
#pragma GCC unroll 4
    for (int i = 0; i < GROUP; i++) {
        solve_one(profile, symmetric, &terms, below[i], above[i], &scale);
        singles[i] = (float)scale;
    }
    load_real_group(QD_F32, (const char *)singles, scales);
    if (!symmetric && tell_zero_points(&terms, below, scales, zero_points))
        return;
    int32_t integers[GROUP];
#pragma GCC unroll 4
    for (int i = 0; i < GROUP; i++)
        integers[i] = (int32_t)solve_one(profile, symmetric, &terms, below[i], above[i], &scale);
    EACH (v)
        zero_points[v] = load_words(integers + v * LANES);
}

typedef struct {
    qd_range_rule rule;
    rule_terms terms;
    float least, greatest; /* of a usual block's longer reach */
    int scale_bytes, code_bytes;
} usual_rule;

static usual_rule usual_rule_of(const qd_range_rule *rule) {
    const rule_terms terms = terms_of(rule);
    const double least_scale =
        greater(terms.least_scale, rule->profile == QD_TORCH ? TORCH_LEAST_SCALE : FLT_MIN);
    return (usual_rule){
        .rule = *rule,
        .terms = terms,
        .least = (float)(2 * greater(TFLITE_LEAST_WIDTH, terms.steps * least_scale)),
        .greatest = (float)lesser(terms.greatest_scale / 4, 0x1p100),
        .scale_bytes = rule->scale_dtype == QD_F32 ? 4 : 2,
        .code_bytes = rule->storage.dtype == QD_I16 || rule->storage.dtype == QD_U16 ? 2 : 1,
    };
}

STAGE int64_t solve_groups(qd_profile profile, bool symmetric, const usual_rule *usual, qd_reach reach,
                           int64_t count, char *restrict scales, char *restrict zero_points, qd_fetch fetch) {
    const float *above = reach.above, *below = symmetric ? above : reach.below;
    const words least = bits_of(splat(usual->least)), greatest = bits_of(splat(usual->greatest));
    int64_t done = 0;
    for (; done + GROUP <= count && is_group_usual(below + done, above + done, least, greatest);
         done += GROUP) {
        for (int line = 0; line < GROUP * fetch.pace; line += CACHE_LINE)
            prefetch(fetch.next + done * fetch.pace + line);
        floats values[VECTORS];
        words codes[VECTORS];
        solve_group(profile, symmetric, usual->terms, below + done, above + done, values, codes);
        store_real_group(usual->rule.scale_dtype, values, scales + done * usual->scale_bytes, false);
        store_code_group(usual->code_bytes * 8, codes, zero_points + done * usual->code_bytes, false);
    }
    return done;
}

static int64_t solve_by(const usual_rule *usual, qd_reach reach, int64_t count, void *scales,
                        void *zero_points, qd_fetch fetch) {
    int64_t solved = 0;
    AS_CONSTANT (profile, QD_ONNX, QD_PROFILE_COUNT - 1, usual->rule.profile)
        AS_CONSTANT (symmetric, false, true, usual->rule.symmetric)
            solved = solve_groups(profile, symmetric, usual, reach, count, scales, zero_points, fetch);
    return solved;
}

static int64_t solve_usual(const qd_range_rule *rule, qd_reach reach, int64_t count, void *scales,
                           void *zero_points, qd_fetch fetch) {
    const usual_rule usual = usual_rule_of(rule);
    return solve_by(&usual, reach, count, scales, zero_points, fetch);
}
