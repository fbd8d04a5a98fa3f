/* Computing the scales of short blocks and quantizing them, in one pass over memory. The reach of the next
 * few blocks is found while these are divided, so the divider and memory are both kept busy. */
#pragma once

#include "kernels/body/narrow.h"
#include "kernels/body/reach.h"
#include "kernels/body/solve_usual.h"

/* QD_GROUP blocks, which are solved together. */
typedef struct {
    alignas(64) float below[QD_GROUP], above[QD_GROUP], scales[QD_GROUP], reciprocals[QD_GROUP];
    int32_t zero_points[QD_GROUP];
} block_batch;

/* Of LANES blocks from `first` on, which have their `place` in the batch. */
STAGE void reach_some(qd_span span, int64_t first, block_batch *batch, int place) {
    const reach_lanes found = reach_of_blocks(&span, first);
    store(batch->below + place, splat(0));
    store(batch->above + place, splat(0));
    store_reach(&span, (qd_reach){batch->below, batch->above}, place, found);
}

STAGE int64_t quantize_some(qd_arithmetic how, narrow_bounds limits, qd_tile tile) {
    const int bits = how.code_bits;
    int64_t clipped = 0;
    AS_CONSTANT (power, 1, 3, __builtin_ctz((unsigned)bits)) {
        how.code_bits = 1 << power;
        clipped = quantize_narrow(GROUP <= STRIP ? BY_GROUP : BY_VECTOR, true, how, limits, tile);
    }
    return clipped;
}

/* The parameters are read back, as they were rounded for storing. */
[[gnu::noinline]] static bool solve_batch(const usual_rule *usual, const qd_blocks_output *output,
                                          int64_t first, uintptr_t fetched, block_batch *batch) {
    char *scales = (char *)output->scales + first * usual->scale_bytes;
    char *zero_points = (char *)output->zero_points + first;
    if (solve_by(usual, (qd_reach){batch->below, batch->above}, QD_GROUP, scales, zero_points, fetched) <
        QD_GROUP)
        return false;
    for (int place = 0; place < QD_GROUP; place += LANES) {
        const floats rounded = load_reals(usual->rule.scale_dtype, scales, place);
        store(batch->scales + place, rounded);
        store(batch->reciprocals + place, 1 / rounded);
        store(batch->zero_points + place,
              from_bits(load_codes(8, usual->rule.storage.dtype == QD_I8, zero_points + place, 0)));
    }
    return true;
}

STAGE int64_t quantize_batches(qd_arithmetic how, const usual_rule *usual, qd_span span,
                               qd_blocks_output *output) {
    block_batch batch;
    const narrow_bounds limits = narrow_bounds_of(&how);
    const int64_t count = span.count / span.block / QD_GROUP * QD_GROUP,
                  block_bytes = span.block * span.bytes;
    const bool has_zero_points = !span.symmetric || output->has_zero_points;
    qd_tile tile = {span.input, output->codes, LANES * span.block,
                    .shift = __builtin_ctzll((uint64_t)span.block), .bypass_cache = output->bypass_cache};
    tile.fetch.pace = QD_FULL_PACE - QD_FULL_PACE * QD_FETCHED_PER_SCALE / (int)block_bytes;
    int64_t first = -QD_GROUP, clipped = 0;
    /* The first round only finds a reach, and the last finds none. */
    for (; first < count; first += QD_GROUP) {
        const uintptr_t fetched = qd_fetch_ahead(tile.input, QD_GROUP * block_bytes + QD_AHEAD / 2).next;
        if (first >= 0 && !solve_batch(usual, output, first, fetched, &batch))
            break;
        tile.fetch.next = fetched + (uintptr_t)QD_GROUP * QD_FETCHED_PER_SCALE;
        for (int place = 0; place < QD_GROUP; place += LANES) {
            if (first + QD_GROUP < count)
                reach_some(span, first + QD_GROUP + place, &batch, place);
            if (first < 0)
                continue;
            tile.scales = batch.scales + place;
            tile.reciprocals = batch.reciprocals + place;
            tile.zero_points = has_zero_points ? batch.zero_points + place : nullptr;
            clipped += quantize_some(how, limits, tile);
            tile.input = (const char *)tile.input + LANES * block_bytes;
            tile.output = (char *)tile.output + tile.count / 4 * (how.code_bits / 2);
            tile.fetch.next += LANES * block_bytes / QD_FULL_PACE * tile.fetch.pace;
        }
    }
    output->clipped += clipped;
    return first * span.block;
}

static int64_t quantize_blocks(const qd_arithmetic *asked, const qd_range_rule *rule, const void *input,
                               int64_t count, int64_t block, qd_blocks_output *output) {
    if (LANES == 1) /* plain C gains nothing from it, and may have no quick multiply_add */
        return 0;
    const usual_rule usual = usual_rule_of(rule);
    qd_arithmetic how = *asked;
    int64_t done = 0;
    AS_CONSTANT (is_f32, false, true, asked->real == QD_F32)
        AS_CONSTANT (symmetric, false, true, rule->symmetric)
            AS_CONSTANT (are_strips, false, true, block == STRIP) {
                how.real = is_f32 ? QD_F32 : asked->real == QD_F16 ? QD_F16 : QD_BF16;
                const qd_span span = {how.real,       is_f32 ? 4 : 2, symmetric,
                                      .input = input, .count = count, .block = are_strips ? STRIP : block};
                done = quantize_batches(how, &usual, span, output);
            }
    return done;
}
