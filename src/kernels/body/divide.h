/* The stages that find a group's scales, and divide by them as each profile does. */
#pragma once

#include "kernels/body/stages.h"

/* Which elements have one scale between them. */
typedef enum {
    BY_NONE,
    BY_VECTOR,
    BY_GROUP
} sharing;

/* Where a group's scales and zero points are. Each is loaded where it is used, to spare registers. */
typedef struct {
    const char *scales, *zero_points;
    bool are_shared; /* by the lanes of a vector */
    int64_t indexes[VECTORS];
} parameters;

STAGE parameters parameters_at(const qd_tile *tile, sharing shared, int64_t index) {
    parameters group = {tile->scales, tile->zero_points, shared != BY_NONE, {}};
    EACH (v)
        group.indexes[v] =
            group.are_shared
                ? (tile->offset + index + (shared == BY_GROUP ? 0 : v * LANES & -QD_MAX_LANES)) >> tile->shift
                : tile->offset + index + v * LANES;
    return group;
}

STAGE words parameter(const parameters *group, const char *source, int64_t v) {
    if (!group->are_shared)
        return load_words(source + group->indexes[v] * 4);
    uint32_t value;
    memcpy(&value, source + group->indexes[v] * 4, sizeof value);
    return splat_word(value);
}

STAGE floats scales_of(const parameters *group, int64_t v) {
    return from_bits(parameter(group, group->scales, v));
}

STAGE words greatest_of(const words *values) {
    return signed_maximum(signed_maximum(values[0], values[1]), signed_maximum(values[2], values[3]));
}

STAGE bool admit_nans(bool nan_is_zero, floats *values) {
    if (__builtin_expect(!any(either_is_nan(values[0], values[1]), either_is_nan(values[2], values[3])), 1))
        return true;
    EACH (v)
        values[v] = without_nan(values[v]);
    return nan_is_zero;
}

/* torch multiplies by the reciprocal, where there is one. */
STAGE void times_reciprocals(const parameters *group, floats *values) {
    words reciprocals[VECTORS];
    EACH (v)
        reciprocals[v] = bits_of(1 / scales_of(group, v));
    const words infinity = bits_of(splat(INFINITY));
    const mask overflows = equal(greatest_of(reciprocals), infinity);
    if (__builtin_expect(any(overflows, overflows), 0))
        EACH (v)
            values[v] = choose(equal(reciprocals[v], infinity), values[v] / scales_of(group, v),
                               values[v] * from_bits(reciprocals[v]));
    else
        EACH (v)
            values[v] *= from_bits(reciprocals[v]);
}

/* Goes before rounding to even. */
STAGE void break_ties_as(qd_profile profile, floats *values) {
    if (__builtin_expect(profile == QD_TFLITE, 0))
        EACH (v)
            values[v] = break_ties(values[v]);
}

STAGE void divide(qd_profile profile, const parameters *group, floats *values) {
    if (__builtin_expect(profile == QD_TORCH, 0))
        times_reciprocals(group, values);
    else
        EACH (v)
            values[v] /= scales_of(group, v);
}

STAGE void load_quotients(const qd_arithmetic *how, sharing shared, qd_tile *tile, int64_t index,
                          floats *values) {
    const parameters group = parameters_at(tile, shared, index);
    fetch_beside(&tile->fetch, GROUP * real_bytes(how->real));
    load_real_group(how->real, (const char *)tile->input + index * real_bytes(how->real), values);
    divide(how->profile, &group, values);
}
