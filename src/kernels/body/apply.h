/* Quantize, dequantize and fake-quantize in f32, but for what narrow.h takes. One loop takes a group of
 * vectors through every stage while it stays in registers, so loads, arithmetic and stores overlap. Each
 * stage picks its variant by a branch that goes the same way for the whole tensor. */
#pragma once

#include "kernels/body/float8.h"
#include "kernels/body/narrow.h"

/* Adding this to an f32 of modest size rounds it to a whole number, ties to even, and leaves that number in
 * the low bits. Larger ones keep their order. The rest is integer work, for which processors have more units.
 */
#define SHIFTER 0x1.8p23F
#define SHIFTER_BITS 0x4b400000U

STAGE void add_zero_points(const parameters *group, int sign, words *codes) {
    if (group->zero_points)
        EACH (v)
            codes[v] += (uint32_t)sign * parameter(group, group->zero_points, v);
}

/* What codes must lie within. */
typedef struct {
    words min, max;
    float8 format;
    words kept; /* counts the codes that needed no clamp */
} bounds;

STAGE bounds bounds_of(const qd_arithmetic *how, uint32_t added) {
    return (bounds){splat_word(added + (uint32_t)(int32_t)how->min),
                    splat_word(added + (uint32_t)(int32_t)how->max), float8_of(how->codes), splat_word(0)};
}

STAGE void clamp(bounds *limits, words *codes) {
    EACH (v) {
        const words within = signed_minimum(signed_maximum(codes[v], limits->min), limits->max);
        limits->kept = increment(limits->kept, equal(within, codes[v]));
        codes[v] = within;
    }
}

/* The first step of encoding, apart so that the next divisions can follow it. */
STAGE void add_shifter(const qd_arithmetic *how, floats *values) {
    if (how->has_float_codes)
        return;
    break_ties_as(how->profile, values);
    EACH (v)
        values[v] += SHIFTER;
}

/* From what add_shifter gives to codes, which are in the low bits. `values` become the steps from zero
 * that the codes stand for. */
STAGE void encode(const qd_arithmetic *how, const parameters *group, bounds *limits, floats *values,
                  words *codes) {
    if (how->has_float_codes) {
        EACH (v)
            codes[v] = round_to_float8(&limits->format, &values[v], &limits->kept);
        return;
    }
    EACH (v)
        codes[v] = bits_of(values[v]);
    add_zero_points(group, 1, codes);
    clamp(limits, codes);
    words centred[VECTORS] = {codes[0], codes[1], codes[2], codes[3]};
    add_zero_points(group, -1, centred);
    EACH (v)
        values[v] = from_bits(centred[v]) - SHIFTER;
}

/* From codes to their steps from zero. */
STAGE void decode(const qd_arithmetic *how, const parameters *group, bounds *limits, const char *input,
                  floats *values) {
    if (how->has_float_codes) {
        load_float8_group(&limits->format, input, values);
        return;
    }
    words codes[VECTORS];
    load_code_group(how->code_bits, how->has_signed_codes, input, codes);
    if (how->checks_codes)
        clamp(limits, codes);
    add_zero_points(group, -1, codes);
    EACH (v)
        values[v] = to_floats(codes[v]);
}

STAGE int64_t sum_of_lanes(words counts) {
    uint32_t lanes[LANES], sum = 0;
    memcpy(lanes, &counts, sizeof lanes);
    for (int lane = 0; lane < LANES; lane++)
        sum += lanes[lane];
    return sum;
}

STAGE void store_scaled(const qd_arithmetic *how, const qd_tile *tile, const parameters *group, int64_t index,
                        floats *steps) {
    EACH (v)
        steps[v] *= scales_of(group, v);
    store_real_group(how->real, steps, (char *)tile->output + index * real_bytes(how->real),
                     tile->bypass_cache);
}

/* The structs come by value, so that no store can change them. */
STAGE int64_t from_codes(sharing shared, qd_arithmetic how, qd_tile tile) {
    bounds limits = bounds_of(&how, 0);
    const char *input = tile.input;
    for (int64_t index = 0; index < tile.count; index += GROUP, input += GROUP * how.code_bits / 8) {
        const parameters group = parameters_at(&tile, shared, index);
        floats values[VECTORS];
        fetch_beside(&tile.fetch, GROUP * how.code_bits / 8);
        decode(&how, &group, &limits, input, values);
        store_scaled(&how, &tile, &group, index, values);
    }
    return how.checks_codes && sum_of_lanes(limits.kept) != tile.count ? QD_BAD_INPUT : 0;
}

/* A group's divisions start before the last group is finished, since they take long to come back. */
STAGE int64_t from_reals(qd_direction direction, sharing shared, qd_arithmetic how, qd_tile tile) {
    bounds limits = bounds_of(&how, SHIFTER_BITS);
    floats next[VECTORS];
    load_quotients(&how, shared, &tile, 0, next);
    int64_t index = 0;
    do {
        const parameters group = parameters_at(&tile, shared, index);
        floats values[VECTORS] = {next[0], next[1], next[2], next[3]};
        words codes[VECTORS];
        if (!admit_nans(how.nan_is_zero, values))
            return QD_BAD_INPUT;
        add_shifter(&how, values);
        if (__builtin_expect(index + GROUP < tile.count, 1))
            load_quotients(&how, shared, &tile, index + GROUP, next);
        encode(&how, &group, &limits, values, codes);
        if (direction == QD_QUANTIZE)
            store_code_group(how.code_bits, codes, (char *)tile.output + (uint64_t)index * how.code_bits / 8,
                             tile.bypass_cache);
        else
            store_scaled(&how, &tile, &group, index, values);
        index += GROUP;
    } while (index < tile.count);
    return tile.count - sum_of_lanes(limits.kept);
}

/* The choices that bring constants with them get loops of their own, so that the constants stay in registers.
 */
STAGE int64_t apply_in_own_loop(qd_direction direction, qd_arithmetic how, qd_tile tile) {
    const int width = how.has_float_codes             ? 0
                      : direction == QD_FAKE_QUANTIZE ? 4
                                                      : __builtin_ctz((unsigned)how.code_bits);
    const qd_dtype real = how.real;
    int64_t result = 0;
    AS_CONSTANT (power, 0, 4, width)
        AS_CONSTANT (is_f32, false, true, real == QD_F32)
            AS_CONSTANT (shared, BY_NONE, BY_VECTOR, tile.shift != 0) {
                how.has_float_codes = power == 0;
                how.code_bits = power == 0 ? 8 : 1 << power;
                how.real = is_f32 ? QD_F32 : real == QD_F16 ? QD_F16 : QD_BF16;
                if (direction == QD_DEQUANTIZE)
                    result = from_codes(shared, how, tile);
                else if (direction != QD_QUANTIZE || how.has_float_codes || how.code_bits > 8)
                    result = from_reals(direction, shared, how, tile);
                else if (shared && (tile.offset | (int64_t)1 << tile.shift) % GROUP == 0)
                    result = quantize_in_turns(BY_GROUP, how, tile);
                else
                    result = quantize_in_turns(shared, how, tile);
            }
    return result;
}

static int64_t quantize(const qd_arithmetic *how, const qd_tile *tile) {
    return apply_in_own_loop(QD_QUANTIZE, *how, *tile);
}
static int64_t dequantize(const qd_arithmetic *how, const qd_tile *tile) {
    return apply_in_own_loop(QD_DEQUANTIZE, *how, *tile);
}
static int64_t fake_quantize(const qd_arithmetic *how, const qd_tile *tile) {
    return apply_in_own_loop(QD_FAKE_QUANTIZE, *how, *tile);
}

/* Sums in QD_MAX_LANES columns whatever the vector's width, so that the order of additions is always the
 * same. */
static void measure(const qd_arithmetic *how, const qd_tile *tile, qd_tally *tally) {
    constexpr int WIDENED_AT_ONCE = 256;
    double signal[QD_MAX_LANES] = {}, noise[QD_MAX_LANES] = {};
    for (int64_t first = 0; first < tile->count; first += WIDENED_AT_ONCE) {
        const int64_t count = QD_MIN(tile->count - first, WIDENED_AT_ONCE);
        alignas(64) float reals[WIDENED_AT_ONCE], fakes[WIDENED_AT_ONCE];
        AS_CONSTANT (real, QD_F32, QD_BF16, how->real)
            for (int64_t index = 0; index < count; index += LANES) {
                store(reals + index, without_nan(load_reals(real, tile->input, first + index)));
                store(fakes + index, load_reals(real, tile->output, first + index));
            }
        for (int64_t index = 0; index < count; index += QD_MAX_LANES)
#pragma GCC unroll 1
            for (int lane = 0; lane < QD_MAX_LANES; lane++) {
                const double real = reals[index + lane], miss = real - fakes[index + lane];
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
