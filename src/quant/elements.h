/* Single elements of an array at any alignment, as values and as text for messages. */
#pragma once

#include <quantd/types.h>

/* Of any dtype. Only integers past 2^53 are rounded. */
double qd_element(qd_dtype dtype, const void *data, int64_t index);

/* Of an integer dtype. A u64 keeps its bits. */
int64_t qd_integer_element(qd_dtype dtype, const void *data, int64_t index);

/* Of any dtype, in digits that read back as it. */
qd_label qd_element_text(qd_dtype dtype, const void *data, int64_t index);
qd_label qd_number_text(double value);

/* Floats are rounded once; an integer dtype must hold the values. */
void qd_write_doubles(qd_dtype dtype, void *data, int64_t first, int64_t count, const double *values);
