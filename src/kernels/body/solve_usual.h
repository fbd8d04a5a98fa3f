/* The rules of solve.h in f32, for a GROUP of blocks whose ranges are all ordinary or 0. */
#pragma once

#include "kernels/body/divide.h"
#include "kernels/body/solve.h"

typedef struct {
    qd_range_rule rule;
    rule_terms terms;
    float least, greatest; /* of a usual block's longer reach */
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
        .greatest =
            (float)lesser(terms.greatest_scale / 4, 0x1p70), /* so that the rests of blocks.h are normal */
        .scale_bytes = real_bytes(rule->scale_dtype),
        .zero_point_bytes = rule->storage.dtype == QD_I16 || rule->storage.dtype == QD_U16 ? 2 : 1,
    };
    usual.zero_point_of_zeros =
        solve_within(rule->profile, rule->symmetric, &terms, 0, 0, &usual.scale_of_zeros);
    return usual;
}

STAGE bool are_usual(const usual_rule *usual, const float *below, const float *above) {
    words longer[VECTORS];
    EACH (v)
        longer[v] = signed_maximum(load_words(below + v * LANES), load_words(above + v * LANES));
    const words least =
        signed_minimum(signed_minimum(longer[0], longer[1]), signed_minimum(longer[2], longer[3]));
    return !any(exceeds(bits_of(splat(usual->least)), least),
                exceeds(greatest_of(longer), bits_of(splat(usual->greatest))));
}

STAGE mask are_zeros(const float *below, const float *above, int64_t v) {
    return equal(load_words(below + v * LANES) | load_words(above + v * LANES), splat_word(0));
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

/* A block of zeros is solved with a usual reach in its place, and then mended. */
STAGE bool solve_if_usual(qd_profile profile, bool symmetric, const usual_rule *usual, const float *below,
                          const float *above, floats *scales, words *zero_points) {
    below = symmetric ? above : below;
    float raised[GROUP];
    memcpy(raised, above, sizeof raised);
    const bool needs_mending = !are_usual(usual, below, above);
    if (__builtin_expect(needs_mending, 0)) {
        EACH (v)
            store(raised + v * LANES,
                  choose(are_zeros(below, above, v), splat(usual->least), load(above + v * LANES)));
        if (!are_usual(usual, below, raised))
            return false;
    }
    solve_group(profile, symmetric, usual->terms, symmetric ? raised : below, raised, scales, zero_points);
    if (__builtin_expect(needs_mending, 0))
        EACH (v) {
            const mask zeros = are_zeros(below, above, v);
            const words code = splat_word((uint32_t)(int32_t)usual->zero_point_of_zeros);
            scales[v] = choose(zeros, splat((float)usual->scale_of_zeros), scales[v]);
            zero_points[v] = bits_of(choose(zeros, from_bits(code), from_bits(zero_points[v])));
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
