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

static __attribute__((noinline)) floats load_at_limit(qd_dtype dtype, const char *data, const char *limit) {
    char padded[sizeof(floats)] = {0};
    memcpy(padded, data, (size_t)(limit - data));
    return load_reals(dtype, padded, 0);
}

/* Raises each lane by its column of the span's rows, from the element `index` on. Lanes from `count` on are
 * left as they are. */
STAGE reach_lanes raised_by_columns(const qd_span *span, reach_lanes reach, int64_t index, int64_t count) {
    static const uint32_t edge[2 * QD_MAX_LANES] = {~0U, ~0U, ~0U, ~0U, ~0U, ~0U, ~0U, ~0U,
                                                    ~0U, ~0U, ~0U, ~0U, ~0U, ~0U, ~0U, ~0U};
    const int64_t ahead =
        span->rows == 1 ? PREFETCH_BYTES : QD_MAX(PREFETCH_BYTES, span->rows * span->width * span->bytes);
    for (int64_t row = 0; row < span->rows; row++) {
        const char *data = (const char *)span->input + (row * span->width + index) * span->bytes;
        prefetch(data, ahead);
        if (count >= LANES) {
            reach = raised(span, reach, load_reals(span->dtype, data, 0));
            continue;
        }
        const bool has_room = (const char *)span->limit - data >= (ptrdiff_t)LANES * span->bytes;
        const floats values =
            has_room ? load_reals(span->dtype, data, 0) : load_at_limit(span->dtype, data, span->limit);
        reach = raised(span, reach, from_bits(bits_of(values) & load_words(edge + QD_MAX_LANES - count)));
    }
    return reach;
}

STAGE void raise_columns(const qd_span *span, qd_reach reach) {
    for (int64_t index = 0; index < span->count; index += LANES) {
        const reach_lanes lanes = raised_by_columns(span, (reach_lanes){0}, index, span->count - index);
        raise_stored(reach.above, index, lanes.above);
        if (!span->symmetric)
            raise_stored(reach.below, index, lanes.below);
    }
}

/* Lane i of the result is the greatest lane of vector i. */
STAGE words fold(words *vectors) {
#pragma GCC unroll 4
    for (int count = LANES / 2; count >= 1; count /= 2)
#pragma GCC unroll 8
        for (int64_t i = 0; i < count; i++)
            vectors[i] = signed_maximum(even_lanes(vectors[2 * i], vectors[2 * i + 1]),
                                        odd_lanes(vectors[2 * i], vectors[2 * i + 1]));
    return vectors[0];
}

STAGE void raise_blocks(const qd_span *span, qd_reach reach) {
    int64_t index = 0, column = span->column, block_left = span->block - column % span->block;
    for (int64_t first_block = 0; index < span->count; first_block += LANES) {
        words below[LANES], above[LANES];
        for (int block = 0; block < LANES; block++) {
            const int64_t length = QD_MIN(QD_MIN(block_left, span->width - column), span->count - index);
            reach_lanes lanes = {0};
            for (int64_t done = 0; done < length; done += LANES)
                lanes = raised_by_columns(span, lanes, index + done, length - done);
            below[block] = lanes.below;
            above[block] = lanes.above;
            index += length;
            column = column + length == span->width ? 0 : column + length;
            block_left = span->block;
        }
        raise_stored(reach.above, first_block, fold(above));
        if (!span->symmetric)
            raise_stored(reach.below, first_block, fold(below));
    }
}

static void raise_reach(const qd_span *given, qd_reach reach) {
    const qd_span span = *given;
    if (span.block == 1)
        raise_columns(&span, reach);
    else
        raise_blocks(&span, reach);
}
