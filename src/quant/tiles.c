#include "quant/tiles.h"

#include "base/fail.h"
#include "quant/layout.h"

#include <string.h>

constexpr int WINDOW_ROWS = 32;
constexpr int MEASURED_AT_ONCE = 2048;

static bool apply_tile(const qd_tiling *job, const qd_tile *tile, qd_tally *tally) {
    const qd_job *asked = &job->slab->plan->job;
    const int64_t clipped = job->precision->apply[asked->direction](job->how, tile);
    if (clipped == QD_BAD_INPUT)
        return false;
    tally->clipped += clipped;
    if (!asked->measure || asked->direction == QD_DEQUANTIZE)
        return true;
    double fakes[MEASURED_AT_ONCE];
    qd_tile there_and_back = *tile;
    if (asked->direction == QD_QUANTIZE) {
        there_and_back.input = tile->output;
        there_and_back.output = fakes;
        there_and_back.fetch = qd_fetch_ahead(tile->output, 0);
        job->precision->apply[QD_DEQUANTIZE](job->how, &there_and_back);
        there_and_back.input = tile->input;
    }
    job->precision->measure(job->how, &there_and_back, tally);
    return true;
}

/* Kernels take whole groups, so the last few elements go through a copy that is filled up with zeros. */
static bool apply_last_tile(const qd_tiling *job, const qd_tile *tile, qd_tally *tally) {
    const qd_plan *plan = job->slab->plan;
    double input[QD_GROUP] = {}, output[QD_GROUP];
    const size_t input_bits = (size_t)(tile->count * qd_traits(plan->job.dtype)->bits);
    memcpy(input, tile->input, (input_bits + 7) / 8);
    if (input_bits % 8)
        ((uint8_t *)input)[input_bits / 8] &= (1U << input_bits % 8) - 1;
    const qd_tile group = {.input = input,
                           .output = output,
                           .count = QD_GROUP,
                           .scales = tile->scales,
                           .zero_points = tile->zero_points,
                           .fetch = tile->fetch};
    if (!apply_tile(job, &group, tally))
        return false;
    const size_t output_bits = (size_t)(tile->count * qd_traits(plan->output_dtype)->bits);
    if (output_bits % 8)
        ((uint8_t *)output)[output_bits / 8] &= (1U << output_bits % 8) - 1;
    memcpy(tile->output, output, (output_bits + 7) / 8);
    return true;
}

bool qd_apply(const qd_tiling *job, qd_walk *walk, int64_t first, int64_t end, qd_fetch *fetch,
              qd_tally *tally) {
    const qd_slab *slab = job->slab;
    const int64_t most = slab->plan->job.measure ? MEASURED_AT_ONCE : end - first;
    for (qd_tile tile; first < end; first += tile.count) {
        qd_walk_tile(walk, first, QD_MIN(end - first, most), &tile);
        tile.input = qd_slab_input(slab, first);
        tile.output = qd_slab_output(slab, first);
        /* A scale for each element takes up room in L1. */
        tile.fetch = fetch ? *fetch : qd_fetch_ahead(tile.input, tile.shift == 0 ? QD_AHEAD / 4 : QD_AHEAD);
        if (fetch)
            fetch->next += qd_dtype_bytes(slab->plan->job.dtype, tile.count) * fetch->pace / QD_FULL_PACE;
        tile.bypass_cache = qd_slab_bypasses_cache(slab, tile.output);
        if (!(tile.count < QD_GROUP ? apply_last_tile(job, &tile, tally) : apply_tile(job, &tile, tally)))
            return false;
    }
    return true;
}

/* Takes rows that start at `start` a window of columns at a time. Tiles start whole groups after `first`, so
 * each row's last group, which may reach into the next row, is a window of its own. */
static bool apply_rows(const qd_tiling *job, qd_walk *walk, int64_t first, int64_t start, int64_t rows,
                       int64_t width, qd_tally *tally) {
    const int64_t window = QD_CONVERTED / job->precision->bytes / 2;
    for (int64_t column = QD_GROUP, stop; column <= width; column = stop) {
        stop = column == width ? width + QD_GROUP : QD_MIN(column + window, width);
        for (int64_t row = 0; row < rows; row++) {
            const int64_t at = start + row * width - first;
            const int64_t next = row + 1 < rows ? first + at + width + column : start + stop;
            qd_fetch fetch = qd_fetch_ahead(qd_slab_input(job->slab, next), 0);
            if (!qd_apply(job, walk, first + qd_whole_groups(at + column), first + qd_whole_groups(at + stop),
                          &fetch, tally))
                return false;
        }
    }
    return true;
}

bool qd_apply_by_windows(const qd_tiling *job, qd_walk *walk, int64_t first, int64_t end, qd_tally *tally) {
    const qd_layout *layout = &job->slab->plan->layout;
    const qd_axis *last = &layout->axes[layout->rank - 1];
    const int64_t width = last->size;
    if (layout->rank == 1 || last->block > 1 || width <= QD_CONVERTED / job->precision->bytes)
        return qd_apply(job, walk, first, end, nullptr, tally);
    int64_t start = qd_divide_up(first, width) * width, done = first;
    for (int64_t rows; (rows = QD_MIN((end - QD_GROUP - start) / width, WINDOW_ROWS)) > 1;
         start += rows * width) {
        if (!qd_apply(job, walk, done, first + qd_whole_groups(start + QD_GROUP - first), nullptr, tally) ||
            !apply_rows(job, walk, first, start, rows, width, tally))
            return false;
        done = first + qd_whole_groups(start + rows * width + QD_GROUP - first);
    }
    return qd_apply(job, walk, done, end, nullptr, tally);
}
