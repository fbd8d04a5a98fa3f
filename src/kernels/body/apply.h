/* Quantize, dequantize and fake-quantize in f32. One loop takes a group of vectors through every stage while
 * it stays in registers, so loads, arithmetic and stores overlap. Each stage picks its variant by a branch
 * that goes the same way for the whole tensor. */
#pragma once

#include "kernels/body/float8.h"
#include "kernels/body/stages.h"

/* Adding this to an f32 of modest size rounds it to a whole number, ties to even, and leaves that number in
 * the low bits. Larger ones keep their order. The rest is integer work, for which processors have more units.
 */
#define SHIFTER 0x1.8p23F
#define SHIFTER_BITS 0x4b400000U

STAGE words parameter_at(const uint32_t *source, const qd_tile *tile, int64_t index) {
    uint32_t value;
    memcpy(&value, source + ((tile->offset + index) >> tile->shift), sizeof value);
    return splat_word(value);
}

STAGE void load_parameters(const uint32_t *source, const qd_tile *tile, int64_t index, words *values) {
    if (tile->shift == QD_SHARED_BY_ALL)
        EACH (v)
            values[v] = parameter_at(source, tile, 0);
    else if (tile->shift == 0)
        EACH (v)
            values[v] = load_words(source + index + v * LANES);
    else
        EACH (v)
            values[v] = parameter_at(source, tile, index + v * LANES / QD_MAX_LANES * QD_MAX_LANES);
}

STAGE bool admit_nans(bool nan_is_zero, floats *values) {
    if (__builtin_expect(!any(either_is_nan(values[0], values[1]), either_is_nan(values[2], values[3])), 1))
        return true;
    EACH (v)
        values[v] = without_nan(values[v]);
    return nan_is_zero;
}

STAGE floats times_reciprocal(floats values, floats scales) {
    const floats reciprocals = 1 / scales;
    const mask overflows = exceeds(bits_of(splat(0x1.000008p-128F)), bits_of(scales));
    if (__builtin_expect(any(overflows, overflows), 0))
        return choose(overflows, values / scales, values * reciprocals);
    return values * reciprocals;
}

/* The largest f32 below a half carries a tie over, and nothing less than a tie. */
STAGE floats round_away(floats values) {
    return round_to_zero(values + with_sign_of(values, splat(0x1.fffffep-2F)));
}

STAGE void divide(qd_profile profile, const words *scales, floats *values) {
    if (profile == QD_TORCH)
        EACH (v)
            values[v] = times_reciprocal(values[v], from_bits(scales[v]));
    else
        EACH (v)
            values[v] = values[v] / from_bits(scales[v]);
}

typedef struct {
    words min, max; /* with SHIFTER_BITS added, as codes are */
    words kept;     /* counts the codes that needed no clamp */
} clamp;

STAGE clamp clamp_of(const qd_arithmetic *how) {
    return (clamp){splat_word(SHIFTER_BITS + (uint32_t)(int32_t)how->min),
                   splat_word(SHIFTER_BITS + (uint32_t)(int32_t)how->max), splat_word(0)};
}

STAGE words clamped(clamp *bounds, words codes) {
    const words within = signed_minimum(signed_maximum(codes, bounds->min), bounds->max);
    bounds->kept = increment(bounds->kept, equal(within, codes));
    return within;
}

/* The three ways through a group for integer codes. `values` come in divided and go out to be multiplied. */
STAGE void through_integers(qd_direction direction, const qd_arithmetic *how, clamp *bounds,
                            const words *zero_points, floats *values, words *codes) {
    if (direction == QD_DEQUANTIZE) {
        const uint32_t sign = (uint32_t)how->has_signed_codes << (how->code_bits - 1);
        EACH (v)
            codes[v] = (codes[v] ^ sign) + (SHIFTER_BITS - sign);
    } else {
        if (how->profile == QD_TFLITE)
            EACH (v)
                values[v] = round_away(values[v]);
        EACH (v)
            codes[v] = bits_of(values[v] + SHIFTER) + zero_points[v];
    }
    if (direction != QD_DEQUANTIZE || how->checks_codes)
        EACH (v)
            codes[v] = clamped(bounds, codes[v]);
    EACH (v)
        values[v] = from_bits(codes[v] - zero_points[v]) - SHIFTER;
}

STAGE void through_float8(qd_direction direction, const float8 *format, words *kept, floats *values,
                          words *codes) {
    if (direction == QD_DEQUANTIZE)
        EACH (v)
            values[v] = decode_float8(format, codes[v]);
    else
        EACH (v)
            codes[v] = round_to_float8(format, &values[v], kept);
}

STAGE int64_t sum_of_lanes(words counts) {
    uint32_t lanes[LANES], sum = 0;
    memcpy(lanes, &counts, sizeof lanes);
    for (int lane = 0; lane < LANES; lane++)
        sum += lanes[lane];
    return sum;
}

/* Both structs come by value, so that no store can change them. */
STAGE int64_t apply(qd_direction direction, qd_arithmetic how, qd_tile tile) {
    const float8 format = float8_of(how.codes);
    clamp bounds = clamp_of(&how);
    const int real_bits = how.real == QD_F32 ? 32 : 16;
    const int input_step = (direction == QD_DEQUANTIZE ? how.code_bits : real_bits) * VECTORS * LANES / 8;
    const int output_step = (direction == QD_QUANTIZE ? how.code_bits : real_bits) * VECTORS * LANES / 8;
    const char *input = tile.input;
    char *output = tile.output;
    for (int64_t index = 0; index < tile.count; index += (int64_t)VECTORS * LANES) {
        floats values[VECTORS];
        words codes[VECTORS], scales[VECTORS], zero_points[VECTORS] = {};
        for (int line = 0; line < input_step; line += CACHE_LINE)
            prefetch(input, tile.ahead + line);
        load_parameters(tile.scales, &tile, index, scales);
        if (tile.zero_points && !how.has_float_codes)
            load_parameters(tile.zero_points, &tile, index, zero_points);
        if (direction == QD_DEQUANTIZE) {
            load_code_group(how.code_bits, input, codes);
        } else {
            load_real_group(how.real, input, values);
            if (!admit_nans(how.nan_is_zero, values))
                return QD_BAD_INPUT;
            divide(how.profile, scales, values);
        }
        if (how.has_float_codes)
            through_float8(direction, &format, &bounds.kept, values, codes);
        else
            through_integers(direction, &how, &bounds, zero_points, values, codes);
        if (direction == QD_QUANTIZE) {
            store_code_group(how.code_bits, codes, output, tile.bypass_cache);
        } else {
            EACH (v)
                values[v] = values[v] * from_bits(scales[v]);
            store_real_group(how.real, values, output, tile.bypass_cache);
        }
        input += input_step;
        output += output_step;
    }
    const int64_t changed = tile.count - sum_of_lanes(bounds.kept);
    if (direction == QD_DEQUANTIZE)
        return how.checks_codes && changed ? QD_BAD_INPUT : 0;
    return changed;
}

/* The choices that bring constants with them get loops of their own, so that the constants stay in registers.
 */
STAGE int64_t apply_in_own_loop(qd_direction direction, qd_arithmetic how, const qd_tile *tile) {
    const int width = how.has_float_codes             ? 0
                      : direction == QD_FAKE_QUANTIZE ? 4
                                                      : __builtin_ctz((unsigned)how.code_bits);
    const qd_dtype real = how.real;
    int64_t result = 0;
    AS_CONSTANT (power, 0, 4, width)
        AS_CONSTANT (is_f32, false, true, real == QD_F32) {
            how.has_float_codes = power == 0;
            how.code_bits = power == 0 ? 8 : 1 << power;
            how.real = is_f32 ? QD_F32 : real == QD_F16 ? QD_F16 : QD_BF16;
            result = apply(direction, how, *tile);
        }
    return result;
}

static int64_t quantize(const qd_arithmetic *how, const qd_tile *tile) {
    return apply_in_own_loop(QD_QUANTIZE, *how, tile);
}
static int64_t dequantize(const qd_arithmetic *how, const qd_tile *tile) {
    return apply_in_own_loop(QD_DEQUANTIZE, *how, tile);
}
static int64_t fake_quantize(const qd_arithmetic *how, const qd_tile *tile) {
    return apply_in_own_loop(QD_FAKE_QUANTIZE, *how, tile);
}

/* Sums in QD_MAX_LANES columns whatever the vector's width, so that the order of additions is always the
 * same. */
static void measure(const qd_arithmetic *how, const qd_tile *tile, qd_tally *tally) {
    double signal[QD_MAX_LANES] = {}, noise[QD_MAX_LANES] = {};
    for (int64_t index = 0; index < tile->count; index += QD_MAX_LANES) {
        float reals[QD_MAX_LANES], fakes[QD_MAX_LANES];
        for (int lane = 0; lane < QD_MAX_LANES; lane += LANES) {
            const floats real = without_nan(load_reals(how->real, tile->input, index + lane));
            const floats fake = load_reals(how->real, tile->output, index + lane);
            memcpy(reals + lane, &real, sizeof real);
            memcpy(fakes + lane, &fake, sizeof fake);
        }
#pragma GCC unroll 1
        for (int lane = 0; lane < QD_MAX_LANES; lane++) {
            const double real = reals[lane], miss = real - fakes[lane];
            signal[lane] += real * real;
            noise[lane] += miss * miss;
        }
    }
    for (int lane = 1; lane < QD_MAX_LANES; lane++) {
        signal[0] += signal[lane];
        noise[0] += noise[lane];
    }
    tally->signal += signal[0];
    tally->noise += noise[0];
}
