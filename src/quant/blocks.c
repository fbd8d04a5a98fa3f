#include "quant/blocks.h"

#include "base/fail.h"
#include "quant/layout.h"

#include <string.h>

/* The elements of one block. */
typedef struct {
    int64_t start, count;
    int64_t sizes[QD_MAX_RANK];
    int64_t alike; /* blocks of this shape that follow each other along the last axis, from this one on */
} box;

static box box_of(const qd_layout *layout, int64_t scale) {
    box found = {.count = 1};
    for (int position = 0; position < layout->rank; position++) {
        const qd_axis *axis = &layout->axes[position];
        const int64_t index = scale / axis->scale_stride * axis->block, left = axis->size - index;
        scale %= axis->scale_stride;
        found.start += index * axis->stride;
        found.sizes[position] = QD_MIN(axis->block, left);
        found.count *= found.sizes[position];
        if (position == layout->rank - 1)
            found.alike = QD_MAX(left / axis->block, 1);
    }
    return found;
}

qd_blocks qd_blocks_of(const qd_slab *slab) {
    const qd_layout *layout = &slab->plan->layout;
    const qd_axis *last = &layout->axes[layout->rank - 1];
    qd_blocks blocks = {
        .slab = slab,
        .precision = slab->plan->job.dtype == QD_F64 ? &slab->kernels->f64 : &slab->kernels->f32,
        .block = qd_layout_block(layout),
    };
    blocks.chunk_rows = QD_CHUNK_BYTES / QD_COLUMNS / blocks.precision->bytes;
    blocks.is_dealt = blocks.block > blocks.chunk_rows && (last->block > 1 || last->size < QD_COLUMNS / 4);
    blocks.rows = blocks.is_dealt ? qd_divide_up(blocks.block, QD_COLUMNS) : blocks.block;
    return blocks;
}

int qd_blocks_batch(const qd_blocks *blocks, int64_t first_scale, int64_t end_scale) {
    const qd_layout *layout = &blocks->slab->plan->layout;
    const qd_axis *last = &layout->axes[layout->rank - 1];
    const int64_t most = blocks->is_dealt ? 1 : QD_MIN(end_scale - first_scale, QD_COLUMNS);
    return (int)(last->block > 1 ? most : QD_MIN(most, last->size - first_scale % last->size));
}

static void read_rows(const qd_blocks *blocks, int64_t index, qd_span span, char *values, int64_t stride) {
    const qd_slab *slab = blocks->slab;
    span.dtype = slab->plan->job.dtype;
    span.input = qd_slab_input(slab, index);
    span.limit = qd_slab_input(slab, slab->end);
    blocks->precision->read_rows(&span, values, stride);
}

/* Where a box's run along the last axis starts. */
static int64_t start_of_run(const qd_layout *layout, const box *block, int64_t run) {
    int64_t start = block->start;
    for (int position = layout->rank - 2; position >= 0 && run > 0; position--) {
        start += run % block->sizes[position] * layout->axes[position].stride;
        run /= block->sizes[position];
    }
    return start;
}

/* Reads `count` elements of a block from its element `first` on, and puts them `step` apart. If the block's
 * runs are single elements, each can bring its neighbours: `together` in all. */
static void read_box(const qd_blocks *blocks, const box *block, int64_t first, int64_t count, char *values,
                     int64_t step, int64_t together) {
    const qd_layout *layout = &blocks->slab->plan->layout;
    const int last = layout->rank - 1, bytes = blocks->precision->bytes;
    const int64_t length = block->sizes[last], height = last ? block->sizes[last - 1] : 1;
    const int64_t end = QD_MIN(first + count, block->count);
    int64_t index = first;
    while (index < end) {
        const int64_t run = index / length, column = index % length,
                      taken = QD_MIN(length - column, end - index);
        const int64_t rows = taken < length ? 1 : QD_MIN(height - run % height, (end - index) / length);
        read_rows(blocks, start_of_run(layout, block, run) + column,
                  (qd_span){.rows = rows, .width = layout->axes[last].size, .count = taken * together},
                  values + (index - first) * step * bytes, length * step);
        index += rows * taken;
    }
    if (index < first + count)
        memset(values + (index - first) * step * bytes, 0, (size_t)((first + count - index) * step * bytes));
}

/* Gives each block a row of the scratch, and turns those into columns. */
static void read_transposed(const qd_blocks *blocks, int64_t first_scale, int count, int64_t first_row,
                            qd_chunk *chunk) {
    const qd_layout *layout = &blocks->slab->plan->layout;
    const int64_t stride = chunk->rows + QD_MAX_LANES, row_bytes = stride * blocks->precision->bytes;
    for (int64_t column = 0, taken; column < count; column += taken) {
        box block = box_of(layout, first_scale + column);
        const int64_t length = block.sizes[layout->rank - 1];
        char *values = chunk->scratch + column * row_bytes;
        taken = QD_MIN(block.alike, count - column);
        if (block.count == length && length == chunk->rows) {
            read_rows(blocks, block.start, (qd_span){.rows = taken, .width = length, .count = length}, values,
                      stride);
            continue;
        }
        for (int64_t i = 0; i < taken; i++, block.start += length)
            read_box(blocks, &block, first_row, chunk->rows, values + i * row_bytes, 1, 1);
    }
    memset(chunk->scratch + count * row_bytes, 0, (size_t)((QD_COLUMNS - count) * row_bytes));
    blocks->precision->transpose(chunk->scratch, stride, chunk->rows, chunk->columns);
}

void qd_blocks_read(const qd_blocks *blocks, int64_t first_scale, int count, int64_t first_row,
                    qd_chunk *chunk) {
    const qd_layout *layout = &blocks->slab->plan->layout;
    chunk->rows =
        QD_MIN(blocks->chunk_rows, qd_divide_up(blocks->rows - first_row, QD_ROW_GROUP) * QD_ROW_GROUP);
    if (!blocks->is_dealt && layout->axes[layout->rank - 1].block > 1) {
        read_transposed(blocks, first_scale, count, first_row, chunk);
        return;
    }
    const box block = box_of(layout, first_scale);
    if (blocks->is_dealt)
        read_box(blocks, &block, first_row * QD_COLUMNS, chunk->rows * QD_COLUMNS, chunk->columns, 1, 1);
    else
        read_box(blocks, &block, first_row, chunk->rows, chunk->columns, QD_COLUMNS, count);
}
