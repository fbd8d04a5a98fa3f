/* Elements of any dtype, at any alignment, read into and written from 64-bit values in plain C. `first`
 * counts elements from `data`. */
#pragma once

#include <quantd/types.h>

/* Any dtype. Only integers past 2^53 are rounded. */
void qd_read_doubles(qd_dtype dtype, const void *data, int64_t first, int64_t count, double *values);

/* Any dtype. Floats are rounded; an integer type must hold the values. Packed elements start a byte. */
void qd_write_doubles(qd_dtype dtype, void *data, int64_t first, int64_t count, const double *values);

/* An integer dtype. A u64 keeps its bits. */
void qd_read_integers(qd_dtype dtype, const void *data, int64_t first, int64_t count, int64_t *values);

static inline double qd_element(qd_dtype dtype, const void *data, int64_t index) {
    double value;
    qd_read_doubles(dtype, data, index, 1, &value);
    return value;
}

/* For messages: a number in the fewest digits that read back, and an element of any dtype, exactly. */
qd_label qd_number_text(double value);
qd_label qd_element_text(qd_dtype dtype, const void *data, int64_t index);
