/* Quantize, dequantize and fake-quantize in f32. One loop takes a group of vectors through every stage while
 * it stays in registers, so loads, arithmetic and stores overlap. Each stage picks its variant by a branch
 * that goes the same way for the whole tensor. */
#pragma once

#include "kernels/body/stages.h"

STAGE void load_parameters(const float *source, const qd_tile *tile, int64_t index, floats *values) {
    if (tile->shift == 0)
        EACH (v)
            values[v] = load(source + index + v * LANES);
    else
        EACH (v)
            values[v] = splat(
                source[(tile->offset + index + v * LANES / QD_MAX_LANES * QD_MAX_LANES) >> tile->shift]);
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
    const mask overflows = less(scales, splat(0x1.000008p-128F));
    if (__builtin_expect(any(overflows, overflows), 0))
        return choose(overflows, values / scales, values * reciprocals);
    return values * reciprocals;
}

/* The largest f32 below a half carries a tie over, and nothing less than a tie. */
STAGE floats round_away(floats values) {
    return round_to_zero(values + with_sign_of(values, splat(0x1.fffffep-2F)));
}

/* From reals to codes that are not yet clamped. */
STAGE void scale_and_round(const qd_arithmetic *how, float8 format, const floats *scales,
                           const floats *zero_points, floats *values) {
    if (how->profile == QD_TORCH)
        EACH (v)
            values[v] = times_reciprocal(values[v], scales[v]);
    else
        EACH (v)
            values[v] = values[v] / scales[v];
    if (how->has_float_codes)
        EACH (v)
            values[v] = round_to_float8(format, values[v]);
    else if (how->profile == QD_TFLITE)
        EACH (v)
            values[v] = round_away(values[v]) + zero_points[v];
    else
        EACH (v)
            values[v] = round_to_even(values[v]) + zero_points[v];
}

/* Returns `changed`, with one more for each value that the clamp changed. */
STAGE words clamp(floats min, floats max, floats *values, words changed) {
    EACH (v) {
        const floats clamped = minimum(maximum(values[v], min), max);
        changed = increment(changed, differ(clamped, values[v]));
        values[v] = clamped;
    }
    return changed;
}

STAGE void read_codes(const qd_arithmetic *how, float8 format, const char *input, floats *values) {
    const uint32_t sign = (uint32_t)how->has_signed_codes << (how->code_bits - 1);
    words patterns[VECTORS];
    load_code_group(how->code_bits, input, patterns);
    if (how->has_float_codes)
        EACH (v)
            values[v] = decode_float8(format, patterns[v]);
    else
        EACH (v)
            values[v] = to_floats((patterns[v] ^ sign) - sign);
}

STAGE void write_codes(const qd_arithmetic *how, float8 format, const floats *values, char *output,
                       bool bypass_cache) {
    words patterns[VECTORS];
    if (how->has_float_codes)
        EACH (v)
            patterns[v] = encode_float8(format, values[v]);
    else
        EACH (v)
            patterns[v] = to_words(values[v]);
    store_code_group(how->code_bits, patterns, output, bypass_cache);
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
    const floats min = splat((float)how.min), max = splat((float)how.max);
    const int input_step = (direction == QD_DEQUANTIZE ? how.code_bits : how.real_bits) * VECTORS * LANES / 8;
    const int output_step = (direction == QD_QUANTIZE ? how.code_bits : how.real_bits) * VECTORS * LANES / 8;
    const char *input = tile.input;
    char *output = tile.output;
    words changed = {0};
    for (int64_t index = 0; index < tile.count; index += (int64_t)VECTORS * LANES) {
        floats values[VECTORS], scales[VECTORS], zero_points[VECTORS] = {0};
        for (int line = 0; line < input_step; line += CACHE_LINE)
            prefetch(input, PREFETCH_BYTES + line);
        load_parameters(tile.scales, &tile, index, scales);
        if (tile.zero_points)
            load_parameters(tile.zero_points, &tile, index, zero_points);
        if (direction == QD_DEQUANTIZE) {
            read_codes(&how, format, input, values);
        } else {
            load_real_group(how.real, input, values);
            if (!admit_nans(how.nan_is_zero, values))
                return QD_BAD_INPUT;
            scale_and_round(&how, format, scales, zero_points, values);
        }
        if (direction != QD_DEQUANTIZE || how.checks_codes)
            changed = clamp(min, max, values, changed);
        if (direction == QD_QUANTIZE) {
            write_codes(&how, format, values, output, tile.bypass_cache);
        } else {
            EACH (v)
                values[v] = (values[v] - zero_points[v]) * scales[v];
            store_real_group(how.real, values, output, tile.bypass_cache);
        }
        input += input_step;
        output += output_step;
    }
    const int64_t count = sum_of_lanes(changed);
    return direction == QD_DEQUANTIZE && count ? QD_BAD_INPUT : count;
}

static int64_t quantize(const qd_arithmetic *how, const qd_tile *tile) {
    return apply(QD_QUANTIZE, *how, *tile);
}
static int64_t dequantize(const qd_arithmetic *how, const qd_tile *tile) {
    return apply(QD_DEQUANTIZE, *how, *tile);
}
static int64_t fake_quantize(const qd_arithmetic *how, const qd_tile *tile) {
    return apply(QD_FAKE_QUANTIZE, *how, *tile);
}

/* Sums in QD_MAX_LANES columns whatever the vector's width, so that the order of additions is always the
 * same. */
static void measure(const qd_arithmetic *how, const qd_tile *tile, qd_tally *tally) {
    double signal[QD_MAX_LANES] = {0}, noise[QD_MAX_LANES] = {0};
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
