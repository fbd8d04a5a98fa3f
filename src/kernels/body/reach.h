/* How far each block's values reach from zero, in f32. Magnitudes are compared as the integers that their
 * bits are: a value of the other sign then loses to 0, and a NaN wins over every number. */
#pragma once

#include "kernels/body/vector.h"

constexpr int MANY_ROWS = 64;
constexpr int STRIP = 32; /* elements that one step of a loop takes, where it can */

/* `below` holds bits as they come, of which those of negative values are the greatest as unsigned numbers. */
typedef struct {
    words below, above;
} reach_lanes;

STAGE reach_lanes lanes_of(const qd_span *span, floats values) {
    const words bits = bits_of(span->nan_is_zero ? without_nan(values) : values);
    return (reach_lanes){bits, span->symmetric ? bits & ~SIGN : bits};
}

STAGE reach_lanes raised(const qd_span *span, reach_lanes reach, floats values) {
    const reach_lanes lanes = lanes_of(span, values);
    return (reach_lanes){unsigned_maximum(reach.below, lanes.below),
                         signed_maximum(reach.above, lanes.above)};
}

STAGE void raise_stored(void *stored, int64_t index, words lanes) {
    char *place = (char *)stored + index * 4;
    const words higher = signed_maximum(load_words(place), lanes);
    memcpy(place, &higher, sizeof higher);
}

STAGE uintptr_t fetch_address(const qd_span *span, int64_t index) {
    return span->fetch.next + index / STRIP * (STRIP * span->bytes / QD_FULL_PACE) * span->fetch.pace;
}

/* Raises each lane of some vectors by its column of the span's rows. With a `step` of 0, one vector takes
 * them all. */
STAGE void raise_by_rows(const qd_span *span, int64_t index, int64_t rows, int vectors, int step,
                         reach_lanes *reach) {
    const int64_t row_bytes = span->width * span->bytes;
    const char *data = (const char *)span->input + index * span->bytes;
    uintptr_t fetched = fetch_address(span, index);
    for (int64_t row = 0; row < rows; row++, data += row_bytes, fetched += row_bytes)
#pragma GCC unroll 8
        for (int64_t v = 0; v < vectors; v++) {
            if (v * LANES * span->bytes % CACHE_LINE == 0 && span->fetch.pace)
                prefetch(fetched + v * LANES * span->bytes);
            reach[v * step] = raised(span, reach[v * step], load_reals(span->dtype, data, v * LANES));
        }
}

STAGE reach_lanes first_lanes(reach_lanes reach, int64_t count) {
    static const uint32_t edge[2 * QD_MAX_LANES] = {~0U, ~0U, ~0U, ~0U, ~0U, ~0U, ~0U, ~0U,
                                                    ~0U, ~0U, ~0U, ~0U, ~0U, ~0U, ~0U, ~0U};
    const words kept = load_words(edge + QD_MAX_LANES - count);
    return (reach_lanes){reach.below & kept, reach.above & kept};
}

/* The reach of fewer columns than a vector has lanes. Only rows at the very limit need a copy. */
STAGE reach_lanes reach_of_few(const qd_span *span, int64_t index, int64_t count) {
    const char *data = (const char *)span->input + index * span->bytes;
    const int64_t row_bytes = span->width * span->bytes;
    const int64_t room = (const char *)span->limit - data - (int64_t)LANES * span->bytes;
    reach_lanes reach = {};
    int64_t rows = span->rows;
    for (; __builtin_expect(rows > 0 && (rows - 1) * row_bytes > room, 0); rows--) {
        char padded[sizeof(floats)] = {};
        memcpy(padded, data + (rows - 1) * row_bytes, (size_t)(count * span->bytes));
        reach = raised(span, reach, load_reals(span->dtype, padded, 0));
    }
    raise_by_rows(span, index, rows, 1, 0, &reach);
    return first_lanes(reach, count);
}

/* Each lane gets its share of `count` elements from `index` on, in each of the span's rows. */
STAGE reach_lanes reach_of(const qd_span *span, int64_t index, int64_t count) {
    const int64_t whole = count & -LANES;
    reach_lanes reach = {};
    if (whole < count)
        reach = reach_of_few(span, index + whole, count - whole);
    int64_t done = 0;
    for (; done + STRIP <= whole; done += STRIP)
        raise_by_rows(span, index + done, span->rows, STRIP / LANES, 0, &reach);
    for (; done < whole; done += LANES)
        raise_by_rows(span, index + done, span->rows, 1, 0, &reach);
    return reach;
}

STAGE void store_reach(const qd_span *span, qd_reach reach, int64_t index, reach_lanes lanes) {
    raise_stored(reach.above, index, lanes.above);
    if (!span->symmetric)
        raise_stored(reach.below, index, lanes.below ^ SIGN);
}

/* Rows so short that a vector holds several go as one longer row. Leaves the span with the rows that remain.
 */
STAGE void raise_short_rows(qd_span *span, qd_reach reach) {
    const int together = LANES / (int)span->width;
    qd_span longer = *span;
    longer.width *= together;
    longer.rows /= together;
    const reach_lanes found[2] = {reach_of(&longer, 0, longer.width)};
    reach_lanes all = {};
    for (int64_t lane = 0; lane < longer.width; lane += span->width) {
        all.below = unsigned_maximum(
            all.below, load_words((const char *)found + offsetof(reach_lanes, below) + lane * 4));
        all.above = signed_maximum(all.above,
                                   load_words((const char *)found + offsetof(reach_lanes, above) + lane * 4));
    }
    store_reach(span, reach, 0, first_lanes(all, span->width));
    span->input = (const char *)span->input + longer.rows * longer.width * span->bytes;
    span->rows %= together;
}

STAGE void raise_columns(qd_span *span, qd_reach reach) {
    if (span->width <= LANES / 2 && span->count == span->width && span->rows >= MANY_ROWS)
        raise_short_rows(span, reach);
    int64_t index = 0;
    for (; index + STRIP <= span->count; index += STRIP) {
        reach_lanes found[STRIP / LANES] = {};
        raise_by_rows(span, index, span->rows, STRIP / LANES, 1, found);
#pragma GCC unroll 8
        for (int64_t v = 0; v < STRIP / LANES; v++)
            store_reach(span, reach, index + v * LANES, found[v]);
    }
    for (; index + LANES <= span->count; index += LANES)
        store_reach(span, reach, index, reach_of(span, index, LANES));
    if (index < span->count)
        store_reach(span, reach, index, reach_of(span, index, span->count - index));
}

STAGE reach_lanes halved(reach_lanes a, reach_lanes b, int round) {
    return (reach_lanes){
        unsigned_maximum(even_lanes(a.below, b.below, round), odd_lanes(a.below, b.below, round)),
        signed_maximum(even_lanes(a.above, b.above, round), odd_lanes(a.above, b.above, round))};
}

/* Lane i of the result is the greatest lane of block i. */
STAGE reach_lanes fold(reach_lanes *blocks) {
#pragma GCC unroll 4
    for (int round = 0; LANES >> round > 1; round++)
#pragma GCC unroll 8
        for (int64_t i = 0; i < LANES / 2 >> round; i++)
            blocks[i] = halved(blocks[2 * i], blocks[2 * i + 1], round);
    return blocks[0];
}

STAGE reach_lanes reach_of_strip(const qd_span *span, int64_t index) {
    reach_lanes reach = lanes_of(span, load_reals(span->dtype, span->input, index));
#pragma GCC unroll 8
    for (int lane = LANES; lane < STRIP; lane += LANES)
        reach = raised(span, reach, load_reals(span->dtype, span->input, index + lane));
    return reach;
}

/* Blocks of `length` in one row, which is most of the work on weights. Returns how many it took. */
STAGE int64_t raise_full_blocks(qd_span span, qd_reach reach, bool are_strips) {
    /* The mask changes nothing, but lets the compiler drop the loops for a rest. */
    const int64_t length = are_strips ? STRIP : span.block & -STRIP;
    uintptr_t fetched = span.fetch.next;
    const int64_t count = QD_MIN(span.count, span.width - span.column) / length / LANES * LANES;
    for (int64_t first = 0; first < count; first += LANES) {
        for (; are_strips && fetched < fetch_address(&span, (first + LANES) * STRIP); fetched += CACHE_LINE)
            prefetch(fetched);
        reach_lanes blocks[LANES];
#pragma GCC unroll 16
        for (int block = 0; block < LANES; block++)
            blocks[block] = are_strips ? reach_of_strip(&span, (first + block) * STRIP)
                                       : reach_of(&span, (first + block) * length, length);
        store_reach(&span, reach, first, fold(blocks));
    }
    return count;
}

STAGE void raise_blocks(const qd_span *span, qd_reach reach) {
    int64_t first = 0, block_left = span->block - span->column % span->block;
    if (span->rows == 1 && span->block % STRIP == 0 && block_left == span->block && !span->nan_is_zero)
        AS_CONSTANT (are_strips, false, true, span->block == STRIP)
            first = raise_full_blocks(*span, reach, are_strips);
    int64_t index = first * span->block, row_left = span->width - span->column - index;
    for (; index < span->count; first += LANES) {
        reach_lanes blocks[LANES];
        for (int block = 0; block < LANES; block++) {
            row_left = row_left == 0 ? span->width : row_left;
            const int64_t length = QD_MIN(QD_MIN(block_left, row_left), span->count - index);
            blocks[block] = reach_of(span, index, length);
            index += length;
            row_left -= length;
            block_left = span->block;
        }
        store_reach(span, reach, first, fold(blocks));
    }
}

STAGE void raise_reach_of(qd_dtype dtype, bool symmetric, qd_span span, qd_reach reach) {
    span.dtype = dtype;
    span.bytes = dtype == QD_F32 ? 4 : 2;
    span.symmetric = symmetric;
    if (span.block == 1) {
        raise_columns(&span, reach);
        return;
    }
    const int64_t rows = span.rows;
    AS_CONSTANT (one_row, false, true, rows == 1) {
        span.rows = one_row ? 1 : rows;
        raise_blocks(&span, reach);
    }
}

static void raise_reach(const qd_span *span, qd_reach reach) {
    AS_CONSTANT (dtype, QD_F32, QD_BF16, span->dtype)
        AS_CONSTANT (symmetric, false, true, span->symmetric)
            raise_reach_of(dtype, symmetric, *span, reach);
}
