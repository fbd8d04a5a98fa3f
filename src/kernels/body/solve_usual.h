/* The rules of solve.h in f32, for a GROUP of blocks whose ranges are all ordinary or 0. */
#pragma once

#include "kernels/body/solve.h"

typedef struct {
    qd_range_rule rule;
    rule_terms terms;
    float least, greatest; /* of a usual block's longer reach; 2^70 keeps a reciprocal's rest normal */
    double scale_of_zeros, zero_point_of_zeros;
    int scale_bytes, zero_point_bytes;
} usual_rule;

static usual_rule usual_rule_of(const qd_range_rule *rule) {
    const rule_terms terms = terms_of(rule);
    const double least_scale =
        greater(terms.least_scale, rule->profile == QD_TORCH ? TORCH_LEAST_SCALE : FLT_MIN);
    usual_rule usual = {
        .rule = *rule,
        .terms = terms,
        .least = (float)(2 * greater(TFLITE_LEAST_WIDTH, terms.steps * least_scale)),
        .greatest = (float)lesser(terms.greatest_scale / 4, 0x1p70),
        .scale_bytes = real_bytes(rule->scale_dtype),
        .zero_point_bytes = rule->storage.dtype == QD_I16 || rule->storage.dtype == QD_U16 ? 2 : 1,
    };
    usual.zero_point_of_zeros =
        solve_within(rule->profile, rule->symmetric, &terms, 0, 0, &usual.scale_of_zeros);
    return usual;
}

/* Copies `above` with a usual reach in the place of a block of zeros. Returns false if some other is not
 * usual. */
STAGE bool admit_group(const usual_rule *usual, const float *below, const float *above, float *raised_above,
                       mask *are_zeros) {
    const words least = bits_of(splat(usual->least)), greatest = bits_of(splat(usual->greatest));
    words outside = {};
    EACH (v) {
        const words longer = signed_maximum(load_words(below + v * LANES), load_words(above + v * LANES));
        are_zeros[v] = equal(longer, splat_word(0));
        outside |= (bits_of(choose(are_zeros[v], from_bits(least), from_bits(longer))) - least) |
                   (greatest - longer);
        store(raised_above + v * LANES, choose(are_zeros[v], from_bits(least), load(above + v * LANES)));
    }
    return !any_bit(outside, splat_word(SIGN));
}

/* Every profile's zero point is the code nearest to where 0 falls. They part only near a tie, so an f32 tells
 * the rest, at a fraction of the cost. Returns false if it cannot tell them all. */
STAGE bool tell_zero_points(const rule_terms *terms, const float *below, const floats *scales,
                            words *zero_points) {
    const double largest_term = terms->steps + fabs(terms->qmin - terms->shift);
    const words doubtful = bits_of(splat((float)(0.5 - largest_term * 0x1p-21)));
    words any_doubt = {};
    EACH (v) {
        const floats place = load(below + v * LANES) / scales[v];
        const words nearest = to_integers(place);
        any_doubt |= doubtful - (bits_of(place - to_floats(nearest)) & ~SIGN);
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

STAGE bool solve_if_usual(qd_profile profile, bool symmetric, const usual_rule *usual, const float *below,
                          const float *above, floats *scales, words *zero_points) {
    float raised_above[GROUP];
    mask are_zeros[VECTORS];
    if (!admit_group(usual, symmetric ? above : below, above, raised_above, are_zeros))
        return false;
    solve_group(profile, symmetric, usual->terms, symmetric ? raised_above : below, raised_above, scales,
                zero_points);
    const floats code_of_zeros = from_bits(splat_word((uint32_t)(int32_t)usual->zero_point_of_zeros));
    EACH (v) {
        scales[v] = choose(are_zeros[v], splat((float)usual->scale_of_zeros), scales[v]);
        zero_points[v] = bits_of(choose(are_zeros[v], code_of_zeros, from_bits(zero_points[v])));
    }
    return true;
}

STAGE int64_t solve_groups(qd_profile profile, bool symmetric, const usual_rule *usual, qd_reach reach,
                           int64_t count, char *restrict scales, char *restrict zero_points,
                           uintptr_t fetched) {
    const float *below = reach.below, *above = reach.above;
    int64_t done = 0;
    for (; done + GROUP <= count; done += GROUP) {
        for (int line = 0; fetched && line < GROUP * QD_FETCHED_PER_SCALE; line += CACHE_LINE)
            prefetch(fetched + done * QD_FETCHED_PER_SCALE + line);
        floats values[VECTORS];
        words codes[VECTORS];
        if (!solve_if_usual(profile, symmetric, usual, below + done, above + done, values, codes))
            break;
        store_real_group(usual->rule.scale_dtype, values, scales + done * usual->scale_bytes, false);
        store_code_group(usual->zero_point_bytes * 8, codes, zero_points + done * usual->zero_point_bytes,
                         false);
    }
    return done;
}

static int64_t solve_usual(const qd_range_rule *rule, qd_reach reach, int64_t count, void *scales,
                           void *zero_points, uintptr_t fetched) {
    if (count < GROUP)
        return 0;
    const usual_rule usual = usual_rule_of(rule);
    int64_t solved = 0;
    AS_CONSTANT (profile, QD_ONNX, QD_PROFILE_COUNT - 1, rule->profile)
        AS_CONSTANT (symmetric, false, true, rule->symmetric)
            solved = solve_groups(profile, symmetric, &usual, reach, count, scales, zero_points, fetched);
    return solved;
}
