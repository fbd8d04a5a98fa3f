/* How far each block's values reach from zero, in f32. Magnitudes are compared as the integers that their
 * bits are: a value of the other sign then loses to 0, and a NaN wins over every number. */
#pragma once

#include "kernels/body/vector.h"

constexpr int MANY_ROWS = 64;
constexpr int SHORT_BLOCK = 256;
constexpr int STRIP = 32; /* elements that one step of a loop takes, where it can */

/* `below` holds bits as they come, of which those of negative values are the greatest as unsigned numbers. */
typedef struct {
    words below, above;
} reach_lanes;

STAGE reach_lanes higher(reach_lanes a, reach_lanes b) {
    return (reach_lanes){unsigned_maximum(a.below, b.below), signed_maximum(a.above, b.above)};
}

STAGE reach_lanes raised(const qd_span *span, reach_lanes reach, floats values) {
    const words bits = bits_of(span->nan_is_zero ? without_nan(values) : values);
    return higher(reach, (reach_lanes){bits, span->symmetric ? bits & ~SIGN : bits});
}

STAGE void raise_stored(void *stored, int64_t index, words lanes) {
    char *place = (char *)stored + index * 4;
    const words greatest = signed_maximum(load_words(place), lanes);
    memcpy(place, &greatest, sizeof greatest);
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
            if (v * LANES * span->bytes % CACHE_LINE == 0)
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

/* A run that is too long for the cache is read as QD_STREAMS rows. */
STAGE reach_lanes reach_of_run(const qd_span *span, int64_t index, int64_t count) {
    reach_lanes reach = {};
    int64_t done = 0;
    if (span->rows == 1 && count * span->bytes > QD_CACHED_BYTES) {
        qd_span streams = *span;
        streams.width = count / QD_STREAMS & -STRIP;
        streams.fetch = qd_fetch_ahead(span->input, QD_JUST_AHEAD);
        for (; done < streams.width; done += STRIP)
            raise_by_rows(&streams, index + done, QD_STREAMS, STRIP / LANES, 0, &reach);
        done *= QD_STREAMS;
    }
    return higher(reach, reach_of(span, index + done, count - done));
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
    return higher((reach_lanes){even_lanes(a.below, b.below, round), even_lanes(a.above, b.above, round)},
                  (reach_lanes){odd_lanes(a.below, b.below, round), odd_lanes(a.above, b.above, round)});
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

/* Elements of 16 bits are compared as they are, two to a lane. */
STAGE reach_lanes raised_by_bits(const qd_span *span, reach_lanes reach, const char *data, bool is_first) {
    const words bits = load_words(data), signs = splat_word(span->bytes == 4 ? SIGN : SIGN | SIGN >> 16);
    const reach_lanes lanes = {span->bytes == 4 ? bits : bits ^ signs,
                               span->symmetric ? bits & ~signs : bits};
    if (is_first)
        return lanes;
    if (span->bytes == 4)
        return higher(reach, lanes);
    return (reach_lanes){narrow_maximum(16, reach.below, lanes.below),
                         narrow_maximum(16, reach.above, lanes.above)};
}

STAGE reach_lanes reach_of_strips(const qd_span *span, const char *data) {
    const int strip_bytes = STRIP * span->bytes;
    reach_lanes reach = {};
#pragma GCC unroll 8
    for (int at = 0; at < strip_bytes; at += sizeof(words))
        reach = raised_by_bits(span, reach, data + at, at == 0);
#pragma GCC unroll 1
    for (int64_t strip = 1; strip < span->block / STRIP; strip++)
#pragma GCC unroll 8
        for (int at = 0; at < strip_bytes; at += sizeof(words))
            reach = raised_by_bits(span, reach, data + strip * strip_bytes + at, false);
    if (span->bytes == 4)
        return reach;
    return (reach_lanes){narrow_maximum(16, reach.below, reach.below << 16) ^ SIGN,
                         narrow_maximum(16, reach.above, reach.above << 16)};
}

/* From elements that lie at the top of their lanes. */
STAGE words widened(qd_dtype dtype, words lanes) {
    if (dtype != QD_F16)
        return dtype == QD_F32 ? lanes : lanes & 0xffff0000;
    const words halves = high_halves(lanes, lanes);
    return bits_of(load_f16(&halves));
}

/* Of LANES short blocks of whole strips in one row, from the block `first` on. It prefetches nothing, and
 * keeps NaNs. */
STAGE reach_lanes reach_of_blocks(const qd_span *span, int64_t first) {
    reach_lanes blocks[LANES];
#pragma GCC unroll 16
    for (int block = 0; block < LANES; block++)
        blocks[block] =
            reach_of_strips(span, (const char *)span->input + (first + block) * span->block * span->bytes);
    const reach_lanes found = fold(blocks);
    return (reach_lanes){widened(span->dtype, found.below), widened(span->dtype, found.above)};
}

/* The same for blocks of any length from LANES on. A block's last vector may overlap the one before. */
STAGE reach_lanes reach_of_odd_blocks(const qd_span *span, int64_t first) {
    reach_lanes blocks[LANES] = {};
    for (int64_t done = 0; done < span->block; done += LANES) {
        const int64_t index = first * span->block + QD_MIN(done, span->block - LANES);
#pragma GCC unroll 16
        for (int block = 0; block < LANES; block++)
            blocks[block] = raised(span, blocks[block],
                                   load_reals(span->dtype, span->input, index + block * span->block));
    }
    return fold(blocks);
}

/* Returns how many blocks it took. */
STAGE int64_t raise_short_blocks(qd_span span, qd_reach reach, int64_t block) {
    span.block = block;
    span.nan_is_zero = false; /* as the caller has checked; a constant removes a branch */
    uintptr_t fetched = span.fetch.next;
    const int64_t count = QD_MIN(span.count, span.width - span.column) / block / LANES * LANES;
    for (int64_t first = 0; first < count; first += LANES) {
        for (; fetched < fetch_address(&span, (first + LANES) * block); fetched += CACHE_LINE)
            prefetch(fetched);
        store_reach(&span, reach, first,
                    block % STRIP ? reach_of_odd_blocks(&span, first) : reach_of_blocks(&span, first));
    }
    return count;
}

STAGE void raise_blocks(const qd_span *span, qd_reach reach) {
    int64_t first = 0, block_left = span->block - span->column % span->block;
    if (span->rows == 1 && span->block >= LANES && span->block <= SHORT_BLOCK && block_left == span->block &&
        !span->nan_is_zero)
        first = span->block == STRIP ? raise_short_blocks(*span, reach, STRIP)
                                     : raise_short_blocks(*span, reach, span->block);
    int64_t index = first * span->block, row_left = span->width - span->column - index;
    for (; index < span->count; first += LANES) {
        reach_lanes blocks[LANES];
        for (int block = 0; block < LANES; block++) {
            row_left = row_left == 0 ? span->width : row_left;
            const int64_t length = QD_MIN(QD_MIN(block_left, row_left), span->count - index);
            blocks[block] = reach_of_run(span, index, length);
            index += length;
            row_left -= length;
            block_left = span->block;
        }
        store_reach(span, reach, first, fold(blocks));
    }
}

STAGE void raise_reach_of(qd_dtype dtype, bool symmetric, qd_span span, qd_reach reach) {
    span.dtype = dtype;
    span.bytes = real_bytes(dtype);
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
