/* How far each block's values reach from zero, in f32. Magnitudes are compared as the integers that their
 * bits are: a value of the other sign then loses to 0, and a NaN wins over every number. */
#pragma once

#include "kernels/body/vector.h"

typedef struct {
    words below, above;
} reach_lanes;

STAGE reach_lanes raised(const qd_span *span, reach_lanes reach, floats values) {
    const words bits = bits_of(span->nan_is_zero ? without_nan(values) : values);
    if (span->symmetric)
        return (reach_lanes){reach.below, signed_maximum(reach.above, bits & ~SIGN)};
    return (reach_lanes){signed_maximum(reach.below, bits ^ SIGN), signed_maximum(reach.above, bits)};
}

STAGE void raise_stored(void *stored, int64_t index, words lanes) {
    char *place = (char *)stored + index * 4;
    const words higher = signed_maximum(load_words(place), lanes);
    memcpy(place, &higher, sizeof higher);
}

/* As load_reals, but lanes from `count` on are 0. */
STAGE floats load_some(const qd_span *span, const char *data, int64_t count) {
    static const uint32_t edge[2 * QD_MAX_LANES] = {~0U, ~0U, ~0U, ~0U, ~0U, ~0U, ~0U, ~0U,
                                                    ~0U, ~0U, ~0U, ~0U, ~0U, ~0U, ~0U, ~0U};
    floats values;
    if (__builtin_expect((const char *)span->limit - data >= (ptrdiff_t)LANES * span->bytes, 1)) {
        values = load_reals(span->dtype, data, 0);
    } else {
        char padded[sizeof(floats)] = {0};
        for (int64_t i = 0; i < count * span->bytes; i++)
            padded[i] =
                ((const volatile char *)data)[i]; /* a call of memcpy would spill the loop's vectors */
        values = load_reals(span->dtype, padded, 0);
    }
    return from_bits(bits_of(values) & load_words(edge + QD_MAX_LANES - count));
}

/* Raises each lane by its share of `count` elements from `index` on, in each of the span's rows. */
STAGE reach_lanes reach_of(const qd_span *span, int64_t index, int64_t count) {
    const int64_t row_bytes = span->width * span->bytes;
    const int64_t ahead = span->rows == 1 ? QD_AHEAD : QD_MAX(QD_AHEAD, span->rows * row_bytes);
    const char *start = (const char *)span->input + index * span->bytes;
    reach_lanes reach = {0};
    for (int64_t row = 0; row < span->rows; row++, start += row_bytes) {
        int64_t done = 0;
        for (; done + LANES <= count; done += LANES) {
            prefetch(start, done * span->bytes + ahead);
            reach = raised(span, reach, load_reals(span->dtype, start, done));
        }
        if (done < count) {
            prefetch(start, done * span->bytes + ahead);
            reach = raised(span, reach, load_some(span, start + done * span->bytes, count - done));
        }
    }
    return reach;
}

STAGE void store_reach(const qd_span *span, qd_reach reach, int64_t index, reach_lanes lanes) {
    raise_stored(reach.above, index, lanes.above);
    if (!span->symmetric)
        raise_stored(reach.below, index, lanes.below);
}

STAGE void raise_columns(const qd_span *span, qd_reach reach) {
    int64_t index = 0;
    for (; index + LANES <= span->count; index += LANES)
        store_reach(span, reach, index, reach_of(span, index, LANES));
    if (index < span->count)
        store_reach(span, reach, index, reach_of(span, index, span->count - index));
}

STAGE words halved(words a, words b) { return signed_maximum(even_lanes(a, b), odd_lanes(a, b)); }

/* Lane i of the result is the greatest lane of block i. */
STAGE reach_lanes fold(reach_lanes *blocks) {
#pragma GCC unroll 4
    for (int count = LANES / 2; count >= 1; count /= 2)
#pragma GCC unroll 8
        for (int64_t i = 0; i < count; i++)
            blocks[i] = (reach_lanes){halved(blocks[2 * i].below, blocks[2 * i + 1].below),
                                      halved(blocks[2 * i].above, blocks[2 * i + 1].above)};
    return blocks[0];
}

/* Blocks of `length` in one row, which is most of the work on weights. Returns how many it took. */
STAGE int64_t raise_full_blocks(qd_span span, qd_reach reach, int64_t length) {
    span.rows = 1;
    const int64_t count = QD_MIN(span.count, span.width - span.column) / length / LANES * LANES;
    for (int64_t first = 0; first < count; first += LANES) {
        reach_lanes blocks[LANES];
#pragma GCC unroll 16
        for (int block = 0; block < LANES; block++)
            blocks[block] = reach_of(&span, (first + block) * length, length);
        store_reach(&span, reach, first, fold(blocks));
    }
    return count;
}

STAGE void raise_blocks(const qd_span *span, qd_reach reach) {
    int64_t first = 0, block_left = span->block - span->column % span->block;
    if (span->rows == 1 && span->block == 32 && block_left == 32 && !span->nan_is_zero)
        first = raise_full_blocks(*span, reach, 32);
    int64_t index = first * span->block, row_left = span->width - span->column - index;
    for (; index < span->count; first += LANES) {
        reach_lanes blocks[LANES];
        for (int block = 0; block < LANES; block++) {
            row_left = row_left == 0 ? span->width : row_left;
            const int64_t length = QD_MIN(QD_MIN(block_left, row_left), span->count - index);
            blocks[block] = length ? reach_of(span, index, length) : (reach_lanes){0};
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
    if (span.block == 1)
        raise_columns(&span, reach);
    else
        raise_blocks(&span, reach);
}

static void raise_reach(const qd_span *span, qd_reach reach) {
    AS_CONSTANT (dtype, QD_F32, QD_BF16, span->dtype)
        AS_CONSTANT (symmetric, false, true, span->symmetric)
            raise_reach_of(dtype, symmetric, *span, reach);
}
