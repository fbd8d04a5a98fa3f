/* The stages between f32 and the 8-bit floats. */
#pragma once

#include "kernels/body/stages.h"

#define FITS_F16(dtype, name, stored, fraction_bits, bias, largest, ...) \
    static_assert((bias) <= 15 && (largest) << (10 - (fraction_bits)) < 0x7c00, name " must fit an f16");
QD_FLOAT8S(FITS_F16)

/* Values here are the bits of f32s. */
typedef struct {
    int dropped;   /* bits of an f32's fraction */
    int f16_shift; /* that makes a pattern an f16 with the same fraction */
    uint32_t largest_pattern;
    words smallest_normal, largest;
    words clipped_from; /* the least magnitude that rounds past the largest */
    words to_shifter;
    floats past_largest;
    floats f16_factor; /* that makes up for the bias, after the shift */
} float8;

STAGE float8 float8_of(qd_dtype dtype) {
    const qd_small_float format = qd_small_float_of(dtype);
    const int dropped = 23 - format.fraction_bits;
    const uint32_t smallest_normal = (uint32_t)(128 - format.bias) << 23;
    const uint32_t largest = (format.largest << dropped) + smallest_normal - (1U << 23);
    return (float8){
        .dropped = dropped,
        .smallest_normal = splat_word(smallest_normal),
        .largest = splat_word(largest),
        .clipped_from = splat_word(largest + (1U << (dropped - 1)) + (format.largest % 2 == 0)),
        .to_shifter = splat_word(((uint32_t)dropped << 23) + (-(smallest_normal >> dropped) & 0xff)),
        .largest_pattern = format.largest,
        .past_largest = splat(format.has_infinity ? INFINITY : NAN),
        .f16_shift = 10 - format.fraction_bits,
        .f16_factor = splat((float)(1 << (15 - format.bias))),
    };
}

/* Rounds and clamps the values, counts those that needed no clamp, and returns patterns in the low bytes.
 *
 * A value is rounded by adding a number whose last place is the format's at that size. The sum's low bits
 * then count the format's steps. What they start from takes the f32's bias off the exponent that is added to
 * them. */
STAGE words round_to_float8(const float8 *format, floats *values, words *kept) {
    const words bits = bits_of(*values), magnitude = signed_minimum(bits & ~SIGN, format->largest);
    const words power = signed_maximum(magnitude & 0x7f800000, format->smallest_normal);
    const floats shifter = from_bits(power + format->to_shifter), sum = from_bits(magnitude) + shifter;
    *kept = increment(*kept, exceeds(format->clipped_from, bits & ~SIGN));
    *values = with_sign_of(*values, sum - shifter);
    return (bits_of(sum) + (power >> format->dropped)) | (bits >> 24 & 0x80);
}

/* For the patterns past the largest number. */
STAGE floats mend_float8(const float8 *format, words patterns, floats decoded) {
    const words steps = patterns & 0x7f, largest = splat_word(format->largest_pattern);
    const floats special = choose(exceeds(steps, largest + 1), splat(NAN), format->past_largest);
    return choose(exceeds(steps, largest), with_sign_of(decoded, special), decoded);
}

/* By way of f16, which has room for the exponent, and which processors convert, subnormals too. */
STAGE void load_float8_group(const float8 *format, const char *input, floats *values) {
    const words magnitude = splat_narrow(16, 0x7f << format->f16_shift),
                largest = splat_narrow(16, (int)format->largest_pattern << format->f16_shift);
    words halves[2], greatest = largest;
    for (int64_t half = 0; half < 2; half++) {
        halves[half] =
            load_i8_as_i16(input + half * GROUP / 2) << format->f16_shift & (magnitude | 0x80008000);
        greatest = narrow_maximum(16, greatest, halves[half] & magnitude);
    }
    EACH (v)
        values[v] = load_reals(QD_F16, (const char *)halves, v * LANES) * format->f16_factor;
    if (__builtin_expect(any_bit(greatest, ~largest), 0))
        EACH (v)
            values[v] = mend_float8(format, load_u8(input + v * LANES), values[v]);
}
