/* Single elements of an array at any alignment, as values and as text for messages. */
#pragma once

#include <quantd/types.h>

/* Of any dtype. Only integers past 2^53 are rounded. */
double qd_element(qd_dtype dtype, const void *data, int64_t index);

/* Of an integer dtype. A u64 keeps its bits. */
int64_t qd_integer_element(qd_dtype dtype, const void *data, int64_t index);

/* Of any dtype, in digits that read back as it. */
qd_label qd_element_text(qd_dtype dtype, const void *data, int64_t index);
