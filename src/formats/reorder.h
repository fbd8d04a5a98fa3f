/* Bringing elements of 1, 2, 4 or 8 bytes into little-endian, row-major order. */
#pragma once

#include <quantd/types.h>

void qd_swap_bytes(void *elements, size_t width, size_t count);

/* Copies a column-major tensor of this shape. */
void qd_to_row_major(const void *input, void *output, size_t width, const qd_shape *shape);
