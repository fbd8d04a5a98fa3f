/* Quantizing in f32 to integer codes of up to 8 bits. Quotients are narrowed as soon as they are whole, to
 * lanes that just leave room to tell a clipped code, so that all that follows takes a half or a quarter of
 * the work. */
#pragma once

#include "kernels/body/divide.h"

typedef struct {
    words first, second; /* 8-bit lanes all fit in the first */
} narrow_group;

typedef struct {
    words min, max;
} narrow_bounds;

STAGE int lane_bits_of(const qd_arithmetic *how) { return how->code_bits == 8 ? 16 : 8; }

STAGE narrow_bounds narrow_bounds_of(const qd_arithmetic *how) {
    return (narrow_bounds){splat_narrow(lane_bits_of(how), (int)how->min),
                           splat_narrow(lane_bits_of(how), (int)how->max)};
}

STAGE narrow_group narrowed(int lane_bits, const words *wide) {
    const words first = saturate(16, wide[0], wide[1]), second = saturate(16, wide[2], wide[3]);
    return (narrow_group){lane_bits == 16 ? first : saturate(8, first, second), second};
}

STAGE narrow_group nearest(const qd_arithmetic *how, const floats *quotients) {
    floats values[VECTORS] = {quotients[0], quotients[1], quotients[2], quotients[3]};
    words whole[VECTORS];
    break_ties_as(how->profile, values);
    EACH (v)
        whole[v] = to_integers(values[v]);
    return narrowed(lane_bits_of(how), whole);
}

STAGE bool any_is_lowest(int lane_bits, narrow_group codes) {
    const words least = lane_bits == 16 ? narrow_minimum(16, codes.first, codes.second) : codes.first;
    return equal_bytes(lane_bits, least, splat_narrow(lane_bits, -(1 << (lane_bits - 1))));
}

STAGE narrow_group narrow_zero_points(int lane_bits, sharing shared, parameters group) {
    if (shared == BY_GROUP) {
        const words all = splat_narrow(lane_bits, ((const int32_t *)group.zero_points)[group.indexes[0]]);
        return (narrow_group){all, all};
    }
    words wide[VECTORS];
    EACH (v)
        wide[v] = parameter(&group, group.zero_points, v);
    return narrowed(lane_bits, wide);
}

STAGE narrow_group with_zero_points(int lane_bits, sharing shared, parameters group, narrow_group codes) {
    if (!group.zero_points)
        return codes;
    const narrow_group zero_points = narrow_zero_points(lane_bits, shared, group);
    return (narrow_group){saturating_sum(lane_bits, codes.first, zero_points.first),
                          saturating_sum(lane_bits, codes.second, zero_points.second)};
}

STAGE words clamped(int lane_bits, words codes, narrow_bounds limits, int64_t *kept_bytes) {
    const words within = narrow_minimum(lane_bits, narrow_maximum(lane_bits, codes, limits.min), limits.max);
    *kept_bytes += equal_bytes(lane_bits, within, codes);
    return within;
}

STAGE void store_narrow(const qd_arithmetic *how, narrow_bounds limits, narrow_group codes, char *output,
                        bool bypass_cache, int64_t *kept_bytes) {
    const words first = clamped(lane_bits_of(how), codes.first, limits, kept_bytes);
    if (how->code_bits == 8) {
        const words second = clamped(lane_bits_of(how), codes.second, limits, kept_bytes);
        put(output, to_bytes(first & 0xff00ff, second & 0xff00ff), bypass_cache);
    } else {
        store_packed(how->code_bits, output, first, bypass_cache);
    }
}

/* A group's divisions start before the last group is finished, since they take long to come back. */
STAGE int64_t quantize_narrow(sharing shared, qd_arithmetic how, narrow_bounds limits, qd_tile tile) {
    const int lane_bits = lane_bits_of(&how);
    char *output = tile.output;
    int64_t index = 0, kept_bytes = 0;
    floats values[VECTORS];
    load_quotients(&how, shared, &tile, 0, values);
    do {
        narrow_group codes = nearest(&how, values);
        /* That is where a NaN ends up, and perhaps a huge value. */
        if (__builtin_expect(any_is_lowest(lane_bits, codes), 0)) {
            if (!admit_nans(how.nan_is_zero, values))
                return QD_BAD_INPUT;
            EACH (v)
                values[v] = from_bits(signed_minimum(bits_of(values[v]), bits_of(splat(INT16_MAX))));
            codes = nearest(&how, values);
        }
        codes = with_zero_points(lane_bits, shared, parameters_at(&tile, shared, index), codes);
        index += GROUP;
        if (__builtin_expect(index < tile.count, 1))
            load_quotients(&how, shared, &tile, index, values);
        store_narrow(&how, limits, codes, output, tile.bypass_cache, &kept_bytes);
        output += GROUP * how.code_bits / 8;
    } while (index < tile.count);
    return tile.count - (kept_bytes >> lane_bits / 16);
}

/* Takes a tile's runs QD_TURN elements at a time. */
STAGE int64_t quantize_in_turns(sharing shared, qd_arithmetic how, qd_tile tile) {
    const narrow_bounds limits = narrow_bounds_of(&how);
    if (!qd_takes_streams(&how))
        return quantize_narrow(shared, how, limits, tile);
    qd_tile turn = tile;
    int64_t clipped = 0;
    for (int64_t first = 0; first < tile.count; first += turn.count) {
        turn.count = tile.more_runs ? QD_MIN(tile.count - first, QD_TURN) : tile.count;
        for (int run = 0; run <= tile.more_runs; run++) {
            const uint64_t index = first + run * tile.stride;
            turn.input = (const char *)tile.input + index * sizeof(float);
            turn.output = (char *)tile.output + index / (8 / how.code_bits);
            turn.fetch.next = tile.fetch.next + index * sizeof(float);
            turn.offset = tile.offset + first + run * tile.scale_stride;
            const int64_t found = quantize_narrow(shared, how, limits, turn);
            if (found < 0)
                return QD_BAD_INPUT;
            clipped += found;
        }
    }
    return clipped;
}
