/* Computing the scales of short blocks and quantizing them, in one pass over memory. QD_STREAMS runs take
 * turns of LANES blocks. A turn finds the reach of its run's next blocks, and quantizes these. */
#pragma once

#include "kernels/body/narrow.h"
#include "kernels/body/reach.h"
#include "kernels/body/solve_usual.h"

static_assert(QD_STREAMS == VECTORS);

constexpr int STEP = STRIP / VECTORS; /* groups, which make a turn of the shortest blocks */
constexpr sharing IN_A_BLOCK = GROUP <= STRIP ? BY_GROUP : BY_VECTOR;

#define EACH_OF_STEP(at) _Pragma("GCC unroll 8") for (int64_t at = 0; (at) < STEP; (at)++)

/* A turn of each run. Those are solved together. */
typedef struct {
    alignas(64) float below[GROUP], above[GROUP];
    float reciprocals[GROUP], rests[GROUP]; /* each pair adds up to 1 / scale */
    int32_t zero_points[GROUP];
} block_batch;

/* Of LANES blocks from `first` on, which have their `place` in the batch. */
STAGE void reach_some(qd_span span, int64_t first, block_batch *batch, int64_t place) {
    const reach_lanes found = reach_of_blocks(&span, first);
    store(batch->below + place, splat(0));
    store(batch->above + place, splat(0));
    store_reach(&span, (qd_reach){batch->below, batch->above}, place, found);
}

/* The reciprocals are those of the scales as they are stored. torch's have no rest. The others' need a true
 * division, for the scales just below a power of two. */
STAGE bool solve_batch_as(qd_profile profile, bool symmetric, const usual_rule *usual,
                          const qd_block_runs *runs, int64_t first, block_batch *batch) {
    floats scales[VECTORS];
    words zero_points[VECTORS], stored[VECTORS], bytes;
    if (!solve_if_usual(profile, symmetric, usual, batch->below, batch->above, scales, zero_points))
        return false;
    const qd_dtype dtype = usual->rule.scale_dtype;
    store_real_group(dtype, scales, (char *)stored, false);
    load_real_group(dtype, (const char *)stored, scales);
    store_code_group(8, zero_points, (char *)&bytes, false);
    EACH (v) {
        const floats reciprocals = 1 / scales[v];
        store(batch->reciprocals + v * LANES, reciprocals);
        floats rests = {};
        if (profile != QD_TORCH)
            rests = multiply_add(-reciprocals, scales[v], splat(1)) / scales[v];
        store(batch->rests + v * LANES, rests);
        store(batch->zero_points + v * LANES, from_bits(zero_points[v]));
    }
    char *scales_out = runs->scales, *zero_points_out = runs->zero_points;
    const int64_t stride = runs->stride;
    EACH (v) {
        const int64_t block = first + v * stride;
        if (dtype == QD_F32)
            store(scales_out + block * 4, scales[v]);
        else
            memcpy(scales_out + block * 2, (const char *)stored + v * LANES * 2, sizeof(words) / 2);
        memcpy(zero_points_out + block, (const char *)&bytes + v * LANES, LANES);
    }
    return true;
}

[[gnu::noinline]] static bool solve_batch(const usual_rule *usual, const qd_block_runs *runs, int64_t first,
                                          block_batch *batch) {
    bool is_usual = false;
    AS_CONSTANT (profile, QD_ONNX, QD_PROFILE_COUNT - 1, usual->rule.profile)
        AS_CONSTANT (symmetric, false, true, usual->rule.symmetric)
            is_usual = solve_batch_as(profile, symmetric, usual, runs, first, batch);
    return is_usual;
}

/* Prefetches a quarter of a step's bytes, shared among the runs. Memory is read fastest when each is asked
 * for a little, at an even pace. */
STAGE void fetch_quarter(qd_dtype real, qd_tile *tile) {
    const int bytes = STEP * GROUP * real_bytes(real) / QD_STREAMS / 4;
    EACH (run)
        for (int line = 0; line < bytes; line += CACHE_LINE)
            prefetch(tile->fetch.next + run * tile->stride * real_bytes(real) + line);
    tile->fetch.next += bytes;
}

/* A product with both parts of the reciprocal gives the code of the true quotient, for every usual scale and
 * quotients up to 520. These stay below 320, even where a scale was rounded to a subnormal f16. */
STAGE narrow_group round_group(const qd_arithmetic *how, const qd_tile *tile, const char *rests,
                               int64_t index) {
    const parameters group = parameters_at(tile, IN_A_BLOCK, index);
    floats values[VECTORS];
    load_real_group(how->real, (const char *)tile->input + index * real_bytes(how->real), values);
    EACH (v)
        values[v] =
            multiply_add(values[v], scales_of(&group, v), values[v] * from_bits(parameter(&group, rests, v)));
    return nearest(how, values);
}

STAGE void store_two(const qd_arithmetic *how, narrow_bounds limits, const narrow_group *codes, char *output,
                     bool bypass_cache, int64_t *kept_bytes) {
    if (how->code_bits == 4) {
        const words first = clamped(8, codes[0].first, limits, kept_bytes);
        put(output, to_nibbles(first, clamped(8, codes[1].first, limits, kept_bytes)), bypass_cache);
        return;
    }
    store_narrow(how, limits, codes[0], output, bypass_cache, kept_bytes);
    store_narrow(how, limits, codes[1], output + GROUP * how->code_bits / 8, bypass_cache, kept_bytes);
}

/* All groups are rounded before any is stored. One long chain for each would fill the processor's queues with
 * instructions that wait. */
STAGE int64_t quantize_step(qd_arithmetic how, narrow_bounds limits, qd_tile *tile, const float *rests) {
    const int lane_bits = lane_bits_of(&how);
    narrow_group codes[STEP];
    EACH_OF_STEP (at) {
        if (at % (STEP / 2) == 0)
            fetch_quarter(how.real, tile);
        codes[at] = round_group(&how, tile, (const char *)rests, at * GROUP);
    }
    fetch_quarter(how.real, tile);
    if (tile->zero_points)
        EACH_OF_STEP (at)
            codes[at] = with_zero_points(lane_bits, IN_A_BLOCK, parameters_at(tile, IN_A_BLOCK, at * GROUP),
                                         codes[at]);
    int64_t kept_bytes = 0;
    AS_CONSTANT (bypass_cache, false, true, tile->bypass_cache)
#pragma GCC unroll 4
        for (int64_t at = 0; at < STEP; at += 2)
            store_two(&how, limits, codes + at, (char *)tile->output + at * GROUP * how.code_bits / 8,
                      bypass_cache, &kept_bytes);
    fetch_quarter(how.real, tile);
    return (int64_t)STEP * GROUP - (kept_bytes >> lane_bits / 16);
}

STAGE void move_on(const qd_arithmetic *how, qd_tile *tile, int64_t count) {
    tile->input = (const char *)tile->input + count * real_bytes(how->real);
    tile->output = (char *)tile->output + (count >> 3) * how->code_bits;
}

STAGE int64_t quantize_batches(qd_arithmetic how, const usual_rule *usual, qd_span span,
                               qd_block_runs *runs) {
    block_batch batch;
    const narrow_bounds limits = narrow_bounds_of(&how);
    const int64_t count = runs->count, turn = LANES * span.block;
    const bool has_zero_points = !span.symmetric || runs->has_zero_points;
    qd_tile tile = {span.input,
                    runs->codes,
                    .shift = __builtin_ctzll((uint64_t)span.block),
                    .fetch = qd_fetch_ahead(span.input, 2 * turn * span.bytes + QD_JUST_AHEAD),
                    .bypass_cache = runs->bypass_cache,
                    .stride = runs->stride * span.block};
#pragma GCC unroll 1
    for (int64_t run = 0; run < QD_STREAMS; run++)
        reach_some(span, run * runs->stride, &batch, run * LANES);
    int64_t first = 0, clipped = 0;
    for (; first < count && solve_batch(usual, runs, first, &batch); first += LANES) {
        qd_tile early = tile; /* solving has left memory idle */
        fetch_quarter(how.real, &early);
#pragma GCC unroll 1
        for (int64_t place = 0; place < GROUP; place += LANES) {
            span.input = tile.input;
            if (first + LANES < count)
                reach_some(span, LANES, &batch, place);
#pragma GCC unroll 1
            for (int64_t at = place; at < place + LANES; at += STEP * GROUP >> tile.shift) {
                tile.scales = batch.reciprocals + at;
                tile.zero_points = has_zero_points ? batch.zero_points + at : nullptr;
                qd_arithmetic fixed = how;
                AS_CONSTANT (power, 1, 3, __builtin_ctz((unsigned)how.code_bits)) {
                    fixed.code_bits = 1 << power;
                    clipped += quantize_step(fixed, limits, &tile, batch.rests + at);
                }
                move_on(&how, &tile, (int64_t)STEP * GROUP);
            }
            move_on(&how, &tile, place + LANES < GROUP ? tile.stride - turn : (1 - QD_STREAMS) * tile.stride);
        }
    }
    runs->clipped += clipped;
    return first;
}

static int64_t quantize_blocks(const qd_arithmetic *asked, const qd_range_rule *rule, qd_block_runs *runs) {
    if (LANES == 1) /* plain C gains nothing from it, and may have no quick multiply_add */
        return 0;
    const usual_rule usual = usual_rule_of(rule);
    qd_arithmetic how = *asked;
    int64_t done = 0;
    AS_CONSTANT (is_f32, false, true, asked->real == QD_F32)
        AS_CONSTANT (symmetric, false, true, rule->symmetric)
            AS_CONSTANT (are_strips, false, true, runs->block == STRIP) {
                how.real = is_f32 ? QD_F32 : asked->real == QD_F16 ? QD_F16 : QD_BF16;
                const qd_span span = {how.real, is_f32 ? 4 : 2, symmetric, .input = runs->input,
                                      .block = are_strips ? STRIP : runs->block};
                done = quantize_batches(how, &usual, span, runs);
            }
    return done;
}
