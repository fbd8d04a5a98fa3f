/* Which scale each element of a tensor has. Per-tensor, per-axis and sub-channel parameters all become a
 * block size for each axis, with neighbouring axes merged wherever that means the same. The rank is at least
 * 1, and the tensor is not empty. */
#pragma once

#include <quantd/quantize.h>

typedef struct qd_axis qd_axis;

/* `params` must have been fitted to the shape. */
void qd_layout_init(qd_layout *layout, const qd_params *params, const qd_shape *shape);

/* The layout of a tensor whose elements are runs of 2^shift elements of this one, for the greatest shift that
 * leaves each run one scale. Returns the shift. */
int qd_layout_coarsen(const qd_layout *layout, qd_layout *coarse);

/* The index of an element's scale. The element past the last has the scale past the last. */
int64_t qd_layout_scale(const qd_layout *layout, int64_t index);

/* The elements in a full block. */
int64_t qd_layout_block(const qd_layout *layout);

/* A band is the shortest run of elements that holds whole blocks only. This is the length of a full one. */
int64_t qd_layout_band(const qd_layout *layout);

/* Within a band, elements that lie this far apart have the same scale. */
int64_t qd_layout_period(const qd_layout *layout);

/* The nearest edge of a band that is a multiple of `multiple`, which is 1, 2 or 4; or the tensor's end. */
int64_t qd_layout_edge_before(const qd_layout *layout, int64_t index, int multiple);
int64_t qd_layout_edge_after(const qd_layout *layout, int64_t index, int multiple);

/* For a positive size. Division is slow on some processors, and a layout's quotients are mostly plain to see.
 */
static inline int64_t qd_divide(int64_t count, int64_t size) {
    return size <= 1 ? count : count < size ? 0 : count / size;
}

static inline int64_t qd_divide_up(int64_t count, int64_t size) {
    return (count + size - 1) / size;
}
