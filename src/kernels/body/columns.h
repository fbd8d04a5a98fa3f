/* Bringing blocks into columns, in the kernels' precision. */
#pragma once

#include "kernels/body/doubles.h"

STAGE void read_rows_of(qd_dtype dtype, qd_span span, float *values, int64_t stride) {
    const int bytes = real_bytes(dtype);
    const char *data = span.input;
    for (int64_t row = 0; row < span.rows; row++, data += span.width * bytes, values += stride)
        for (int64_t index = 0; index < span.count; index += LANES) {
            char padded[sizeof(floats)];
            const char *source = data + index * bytes;
            if (__builtin_expect((const char *)span.limit - source < (int64_t)LANES * bytes, 0)) {
                memset(padded, 0, sizeof padded);
                source = memcpy(padded, source, (size_t)((const char *)span.limit - source));
            }
            prefetch((uintptr_t)source + (span.width > span.count ? 2 * CACHE_LINE : QD_AHEAD * 2));
            store(values + index, without_nan(load_reals(dtype, source, 0)));
        }
}

static void read_rows(const qd_span *span, void *values, int64_t stride) {
    AS_CONSTANT (dtype, QD_F32, QD_BF16, span->dtype)
        read_rows_of(dtype, *span, values, stride);
}

static void read_rows_doubles(const qd_span *span, void *values, int64_t stride) {
    for (int64_t row = 0; row < span->rows; row++) {
        read_doubles(QD_F64, span->input, row * span->width, span->count, (double *)values + row * stride);
        zero_nans((double *)values + row * stride, span->count);
    }
}

/* Parting the even lanes from the odd ones, once for each bit of a lane's number, transposes a square. */
STAGE void transpose_square(const float *source, int64_t stride, float *target) {
    words vectors[LANES], parted[LANES];
#pragma GCC unroll 16
    for (int64_t i = 0; i < LANES; i++)
        vectors[i] = load_words(source + i * stride);
#pragma GCC unroll 4
    for (int round = 0; LANES >> round > 1; round++) {
#pragma GCC unroll 8
        for (int64_t i = 0; i < LANES / 2; i++) {
            parted[i] = even_lanes(vectors[2 * i], vectors[2 * i + 1], round);
            parted[LANES / 2 + i] = odd_lanes(vectors[2 * i], vectors[2 * i + 1], round);
        }
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++)
            vectors[i] = parted[i];
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < LANES; i++)
        memcpy(target + i * QD_COLUMNS, &vectors[i], sizeof(words));
}

static void transpose(const void *blocks, int64_t stride, int64_t rows, void *columns) {
    for (int64_t row = 0; row < rows; row += LANES)
        for (int64_t column = 0; column < QD_COLUMNS; column += LANES)
            transpose_square((const float *)blocks + column * stride + row, stride,
                             (float *)columns + row * QD_COLUMNS + column);
}

static void transpose_doubles(const void *blocks, int64_t stride, int64_t rows, void *columns) {
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < QD_COLUMNS; column++)
            ((double *)columns)[row * QD_COLUMNS + column] = ((const double *)blocks)[column * stride + row];
}
