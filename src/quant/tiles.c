#include "quant/tiles.h"

#include "base/fail.h"

#include <string.h>

constexpr int MEASURED_AT_ONCE = 2048;

static bool apply_groups(const qd_tiling *job, const qd_tile *tile, qd_tally *tally) {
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
    if (!apply_groups(job, &group, tally))
        return false;
    const size_t output_bits = (size_t)(tile->count * qd_traits(plan->output_dtype)->bits);
    if (output_bits % 8)
        ((uint8_t *)output)[output_bits / 8] &= (1U << output_bits % 8) - 1;
    memcpy(tile->output, output, (output_bits + 7) / 8);
    return true;
}

void qd_next_tile(const qd_tiling *job, qd_walk *walk, int64_t first, int64_t end, qd_tile *tile) {
    qd_walk_tile(walk, first,
                 job->slab->plan->job.measure ? QD_MIN(end - first, MEASURED_AT_ONCE) : end - first, tile);
}

bool qd_apply_tile(const qd_tiling *job, int64_t first, qd_tile *tile, qd_tally *tally) {
    const qd_slab *slab = job->slab;
    tile->input = qd_slab_input(slab, first);
    tile->output = qd_slab_output(slab, first);
    tile->bypass_cache = qd_slab_bypasses_cache(slab, first, tile->more_runs ? tile->stride : 0);
    return tile->count < QD_GROUP ? apply_last_tile(job, tile, tally) : apply_groups(job, tile, tally);
}

static void cut_into_streams(qd_tile *tile) {
    tile->count = tile->stride = tile->scale_stride = tile->count / QD_STREAMS / QD_TURN * QD_TURN;
    tile->more_runs = QD_STREAMS - 1;
}

bool qd_apply(const qd_tiling *job, qd_walk *walk, int64_t first, int64_t end, qd_fetch *fetch,
              qd_tally *tally) {
    const qd_slab *slab = job->slab;
    for (qd_tile tile; first < end; first += tile.count * (tile.more_runs + 1)) {
        qd_next_tile(job, walk, first, end, &tile);
        if (!fetch && job->streams > 1 && tile.count >= QD_STREAMS * QD_LONG_STREAM)
            cut_into_streams(&tile);
        /* A scale for each element takes up room in L1. */
        const int ahead = tile.more_runs ? QD_JUST_AHEAD : tile.shift == 0 ? QD_AHEAD / 4 : QD_AHEAD;
        tile.fetch = fetch ? *fetch : qd_fetch_ahead(qd_slab_input(slab, first), ahead);
        if (fetch)
            fetch->next += qd_dtype_bytes(slab->plan->job.dtype, tile.count) * fetch->pace / QD_FULL_PACE;
        if (!qd_apply_tile(job, first, &tile, tally))
            return false;
    }
    return true;
}
