#include "quant/walk.h"

#include "base/fail.h"
#include "quant/layout.h"

#include <stdlib.h>
#include <string.h>

constexpr int LONGEST_TILE = 1 << 24;  /* so that a kernel's counters cannot overflow */
constexpr int CONVERTED_AT_ONCE = 128; /* scales, or more if they are wanted */
constexpr int WORTH_A_CALL = 256;      /* elements */

/* Takes the outermost axis whose rows are short. If its blocks are short too, a whole block is the pattern.
 */
static void find_pattern(qd_pattern *pattern) {
    pattern->axis = 0;
    while (pattern->layout.axes[pattern->axis].stride > QD_PATTERN)
        pattern->axis++;
    const qd_axis *axis = &pattern->layout.axes[pattern->axis];
    const int64_t band = axis->block * axis->stride;
    const bool moves_on = band <= QD_PATTERN && axis->block < axis->size;
    pattern->extent = axis->size * axis->stride;
    pattern->period = moves_on ? band : axis->stride;
    pattern->step = moves_on ? axis->scale_stride : 0;
    pattern->region = moves_on ? pattern->extent : band;
    pattern->mapped = 0;
    pattern->fall = 0;
    for (; axis < pattern->layout.axes + pattern->layout.rank; axis++)
        if (axis->block > 1 || axis->block == axis->size)
            pattern->fall = QD_MAX(pattern->fall, (int)axis->scale_stride - 1);
}

bool qd_has_zero_points(const qd_plan *plan) {
    const qd_storage *storage = &plan->params.storage;
    return plan->params.zero_points.data && !(plan->symmetric && llabs(storage->min + storage->max) <= 1);
}

void qd_walk_init(qd_walk *walk, const qd_plan *plan, const qd_precision *precision) {
    walk->plan = plan;
    walk->precision = precision;
    walk->arrays = qd_has_zero_points(plan) ? 2 : 1;
    qd_walk_confine(walk, 0, plan->params.count);
    walk->fine.layout = plan->layout;
    walk->fine.shift = 0;
    walk->coarse.shift = qd_layout_coarsen(&plan->layout, &walk->coarse.layout);
    find_pattern(&walk->fine);
    find_pattern(&walk->coarse);
}

void qd_walk_confine(qd_walk *walk, int64_t first_scale, int64_t end_scale) {
    walk->readable_first = first_scale;
    walk->readable_end = end_scale;
    walk->converted_first = walk->converted_end = 0;
    walk->repeats.pattern = nullptr;
}

/* Repeats the first `length` entries, each time `step` higher, until there are `wanted`. */
static void repeat(int32_t *map, int64_t length, int64_t wanted, int64_t step) {
    for (; length < wanted; length *= 2, step *= 2)
        for (int64_t i = 0; i < QD_MIN(length, wanted - length); i++)
            map[length + i] = map[i] + (int32_t)step;
}

static void extend_map(qd_pattern *pattern, int64_t wanted) {
    const qd_axis *axes = pattern->layout.axes;
    pattern->map[0] = 0;
    for (const qd_axis *axis = &axes[pattern->layout.rank - 1]; axis > &axes[pattern->axis]; axis--) {
        repeat(pattern->map, axis->stride, axis->block * axis->stride, 0);
        repeat(pattern->map, axis->block * axis->stride, axis->size * axis->stride, axis->scale_stride);
    }
    repeat(pattern->map, axes[pattern->axis].stride, pattern->period, 0);
    repeat(pattern->map, pattern->period, wanted, pattern->step);
    pattern->mapped = wanted;
}

/* Makes `count` scales from `first` on ready, and returns the byte of `converted` that they start at. Rows
 * that come round again find theirs still there. */
static int64_t convert(qd_walk *walk, int64_t first, int64_t count) {
    const int bytes = walk->precision->bytes;
    int64_t end = first + count;
    if (first >= walk->converted_first && end <= walk->converted_end)
        return QD_SPARE + (first - walk->converted_first) * bytes;
    end = QD_MAX(end, first + CONVERTED_AT_ONCE);
    if (first < walk->converted_first || first > walk->converted_end ||
        (end - walk->converted_first) * bytes > QD_CONVERTED)
        walk->converted_first = walk->converted_end = first;
    const qd_array arrays[2] = {walk->plan->params.scales, walk->plan->params.zero_points};
    const int64_t from = QD_MAX(walk->converted_end, walk->readable_first),
                  to = QD_MIN(end, walk->readable_end);
    for (int array = 0; array < QD_MIN(walk->arrays, 2) && from < to; array++)
        walk->precision->read[array](arrays[array].dtype, arrays[array].data, from, to - from,
                                     walk->converted[array] + QD_SPARE +
                                         (from - walk->converted_first) * bytes);
    walk->converted_end = QD_MAX(walk->converted_end, end);
    return QD_SPARE + (first - walk->converted_first) * bytes;
}

/* An element's place in its region. */
typedef struct {
    int64_t phase; /* within the pattern */
    int64_t left;  /* of the region */
    int64_t scale; /* at the start of this repeat */
} place;

static int64_t remainder_of(int64_t count, int64_t size) {
    return count - qd_divide(count, size) * size;
}

static place locate(const qd_pattern *pattern, int64_t index) {
    const int64_t within = remainder_of(index, pattern->extent),
                  passed = remainder_of(within, pattern->region),
                  phase = remainder_of(passed, pattern->period);
    return (place){phase, QD_MIN(pattern->region - passed, pattern->extent - within),
                   qd_layout_scale(&pattern->layout, index - phase)};
}

/* Gathers the scales of `count` elements of the pattern's layout, one region after another. */
static void gather(qd_walk *walk, qd_pattern *pattern, int64_t first, int64_t count) {
    const qd_axis *axes = pattern->layout.axes, *last = &axes[pattern->layout.rank - 1];
    const int64_t repeat_scales = axes[pattern->axis].scale_stride;
    walk->repeats.pattern = nullptr;
    if (pattern->mapped < pattern->period + count + QD_MAX_LANES)
        extend_map(pattern, pattern->period + count + QD_MAX_LANES);
    for (int64_t done = 0; done < count;) {
        const place at = locate(pattern, first + done);
        const int64_t length = QD_MIN(at.left, count - done);
        const int64_t repeats = pattern->step ? qd_divide_up(at.phase + length, pattern->period) : 1;
        const int64_t start = convert(walk, at.scale, repeats * repeat_scales);
        const int64_t filled = done * walk->precision->bytes;
        walk->precision->gather(&(qd_spread){
            .arrays = walk->arrays,
            .sources = {walk->converted[0] + start, walk->converted[1] + start},
            .values = {walk->gathered[0] + filled, walk->gathered[1] + filled},
            .map = pattern->map + at.phase,
            .fall = pattern->fall,
            .row = last->block == 1 ? last->size : 0,
            .period = pattern->step ? 0 : pattern->period,
            .count = length,
        });
        done += length;
    }
}

/* The rest of the group gets a scale of 1, and the code nearest to 0 as its zero point. */
static void gather_last(qd_walk *walk, int64_t first, int64_t count) {
    const qd_storage *storage = &walk->plan->params.storage;
    const int bytes = walk->precision->bytes;
    float ones[QD_GROUP];
    int64_t codes[QD_GROUP];
    for (int i = 0; i < QD_GROUP; i++) {
        ones[i] = 1;
        codes[i] = QD_MIN(QD_MAX(0, storage->min), storage->max);
    }
    memset(walk->gathered[1], 0, QD_GROUP * sizeof(double));
    gather(walk, &walk->fine, first, count);
    walk->precision->read[0](QD_F32, ones, 0, QD_GROUP, walk->gathered[0] + count * bytes);
    walk->precision->read[1](QD_I64, codes, 0, QD_GROUP, walk->gathered[1] + count * bytes);
}

static void point_at(const qd_walk *walk, const char *scales, const char *zero_points, qd_tile *tile) {
    tile->scales = scales;
    tile->zero_points = walk->arrays == 2 || tile->count < QD_GROUP ? zero_points : nullptr;
}

static int64_t scales_of(const qd_tile *tile) {
    return ((tile->offset + tile->count - 1) >> tile->shift) + 1;
}

/* Where a pattern stays on the same scales, what was gathered for one tile serves the next. */
static void point_at_repeats(qd_walk *walk, qd_pattern *pattern, int64_t index, place at, qd_tile *tile) {
    if (walk->repeats.pattern != pattern || walk->repeats.scale != at.scale ||
        walk->repeats.count < at.phase + scales_of(tile)) {
        const int64_t count = QD_MIN(pattern->period + scales_of(tile), at.phase + at.left);
        gather(walk, pattern, index - at.phase, count);
        walk->repeats.pattern = pattern;
        walk->repeats.scale = at.scale;
        walk->repeats.count = count;
    }
    const int64_t start = at.phase * walk->precision->bytes;
    point_at(walk, walk->gathered[0] + start, walk->gathered[1] + start, tile);
}

static void point_at_converted(qd_walk *walk, place at, qd_tile *tile) {
    const int64_t start = convert(walk, at.scale, scales_of(tile));
    point_at(walk, walk->converted[0] + start, walk->converted[1] + start, tile);
}

/* The shortest region that gets tiles of its own. A group that lies across two regions takes a further call,
 * and one scale is quicker to spread than many. */
static int64_t worth_a_call(const qd_pattern *pattern) {
    if ((pattern->region << pattern->shift) % QD_GROUP == 0)
        return WORTH_A_CALL;
    return (pattern->step ? 2L : 4L) * WORTH_A_CALL;
}

void qd_walk_tile(qd_walk *walk, int64_t first, int64_t most, qd_tile *tile) {
    if (most < QD_GROUP) {
        *tile = (qd_tile){.count = most};
        gather_last(walk, first, most);
        point_at(walk, walk->gathered[0], walk->gathered[1], tile);
        return;
    }
    const bool keeps_vectors_whole =
        ((int64_t)1 << walk->coarse.shift) >= QD_MAX_LANES && first % QD_MAX_LANES == 0;
    qd_pattern *pattern = keeps_vectors_whole ? &walk->coarse : &walk->fine;
    const int shift = pattern->shift;
    const int64_t index = first >> shift, offset = first - (index << shift);
    const place at = locate(pattern, index);
    const int64_t left = qd_whole_groups((at.left << shift) - offset),
                  longest = qd_whole_groups(QD_MIN(most, LONGEST_TILE));
    *tile = (qd_tile){.count = qd_whole_groups(QD_MIN(longest, ((int64_t)QD_TILE << shift) - offset)),
                      .shift = shift,
                      .offset = offset};
    const bool is_trivial =
        pattern->period == 1 && pattern->region << shift >= QD_MIN(most, worth_a_call(pattern));
    if (is_trivial && left > 0) {
        tile->count = QD_MIN(left, pattern->step ? tile->count : longest);
        tile->shift = pattern->step ? shift : QD_SHARED_BY_ALL;
        point_at_converted(walk, at, tile);
    } else if (pattern->step == 0 && left >= tile->count) {
        point_at_repeats(walk, pattern, index, at, tile);
    } else {
        tile->count = is_trivial ? QD_GROUP : tile->count; /* just enough to get into the next region */
        gather(walk, pattern, index, scales_of(tile));
        point_at(walk, walk->gathered[0], walk->gathered[1], tile);
    }
}
