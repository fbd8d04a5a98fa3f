#include "quant/layout.h"

#include "base/fail.h"

static int64_t block_size(const qd_params *params, int axis, int64_t size) {
    if (params->granularity == QD_PER_AXIS && axis == params->axis)
        return 1;
    const int64_t block = params->granularity == QD_SUB_CHANNEL ? params->block_shape.dims[axis] : 0;
    return block == 0 ? size : QD_MIN(block, size);
}

/* Adds an axis inside the others, merging it with them as far as it can be. */
static void append_axis(qd_layout *layout, qd_axis inner) {
    for (; layout->rank > 0; layout->rank--) {
        const qd_axis outer = layout->axes[layout->rank - 1];
        if (inner.block == inner.size)
            inner.block *= outer.block;
        else if (outer.block != 1 || inner.size % inner.block != 0)
            break;
        inner.size *= outer.size;
    }
    layout->axes[layout->rank++] = inner;
}

static void set_strides(qd_layout *layout) {
    int64_t stride = 1, scale_stride = 1;
    for (int position = layout->rank - 1; position >= 0; position--) {
        qd_axis *axis = &layout->axes[position];
        axis->stride = stride;
        axis->scale_stride = scale_stride;
        stride *= axis->size;
        scale_stride *= qd_divide_up(axis->size, axis->block);
    }
}

void qd_layout_init(qd_layout *layout, const qd_params *params, const qd_shape *shape) {
    layout->rank = 1;
    layout->axes[0] = (qd_axis){.size = 1, .block = 1};
    for (int axis = 0; axis < shape->rank; axis++) {
        const int64_t size = shape->dims[axis];
        if (layout->axes[0].size == 1)
            layout->rank = 0;
        append_axis(layout, (qd_axis){.size = size, .block = block_size(params, axis, size)});
    }
    set_strides(layout);
}

int qd_layout_coarsen(const qd_layout *layout, qd_layout *coarse) {
    *coarse = *layout;
    qd_axis *last = &coarse->axes[coarse->rank - 1];
    const int shift = __builtin_ctzll((uint64_t)(last->block | (coarse->rank > 1 ? last->size : 0)));
    last->size = ((last->size - 1) >> shift) + 1;
    last->block >>= shift;
    set_strides(coarse);
    return shift;
}

int64_t qd_layout_scale(const qd_layout *layout, int64_t index) {
    const qd_axis *axis = layout->axes;
    if (index == axis->size * axis->stride)
        return qd_divide_up(axis->size, axis->block) * axis->scale_stride;
    int64_t scale = 0;
    for (; index > 0; axis++) {
        const int64_t along = qd_divide(index, axis->stride);
        scale += qd_divide(along, axis->block) * axis->scale_stride;
        index -= along * axis->stride;
    }
    return scale;
}

int64_t qd_layout_block(const qd_layout *layout) {
    int64_t count = 1;
    for (int position = 0; position < layout->rank; position++)
        count *= layout->axes[position].block;
    return count;
}

/* Bands lie along the first axis whose blocks are longer than 1, and start afresh with each of its rows. */
static const qd_axis *banded_axis(const qd_layout *layout) {
    int position = 0;
    while (position < layout->rank - 1 && layout->axes[position].block == 1)
        position++;
    return &layout->axes[position];
}

int64_t qd_layout_band(const qd_layout *layout) {
    const qd_axis *axis = banded_axis(layout);
    return axis->block * axis->stride;
}

int64_t qd_layout_period(const qd_layout *layout) {
    return banded_axis(layout)->stride;
}

/* In both searches: if none of `multiple` edges in turn will do, no other edge inside that row will. */
int64_t qd_layout_edge_before(const qd_layout *layout, int64_t index, int multiple) {
    const qd_axis *axis = banded_axis(layout);
    const int64_t band = axis->block * axis->stride, row = axis->size * axis->stride;
    for (;;) {
        const int64_t start = index - index % row;
        int64_t edge = index - (index - start) % band;
        for (int tries = 0; tries < multiple && edge >= start; tries++, edge -= band)
            if (edge % multiple == 0)
                return edge;
        index = start - 1;
    }
}

int64_t qd_layout_edge_after(const qd_layout *layout, int64_t index, int multiple) {
    const qd_axis *axis = banded_axis(layout);
    const int64_t band = axis->block * axis->stride, row = axis->size * axis->stride;
    while (index < layout->axes[0].size * layout->axes[0].stride) {
        const int64_t start = index - index % row;
        int64_t edge = start + qd_divide_up(index - start, band) * band;
        for (int tries = 0; tries < multiple && edge < start + row; tries++, edge += band)
            if (edge % multiple == 0)
                return edge;
        index = start + row;
    }
    return index;
}
