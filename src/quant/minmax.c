#include "quant/minmax.h"

#include "base/fail.h"
#include "quant/layout.h"
#include "quant/walk.h"

#include <pthread.h>
#include <string.h>

constexpr int WINDOW_BYTES = 16 * 1024;
constexpr int PAGE = 4096; /* bytes */
constexpr int SOLVED_AT_ONCE = 256;
constexpr int ROWS_AT_ONCE = 8;        /* more share a store, but are too many streams to prefetch, */
constexpr int ELEMENTS_AT_ONCE = 4096; /* unless they lie this close together */

/* The reach's share of the fetching, which is about its share of the time. */
constexpr int REACH_PACE = 3;

typedef struct {
    alignas(64) char below[WINDOW_BYTES + QD_MAX_LANES * sizeof(float)];
    alignas(64) char above[WINDOW_BYTES + QD_MAX_LANES * sizeof(float)];
} reaches;

/* A search for the reach of a window of consecutive scales, among a run of elements. */
typedef struct {
    const qd_slab *slab;
    const qd_precision *precision;
    int64_t first_scale, end_scale;
    int64_t first, end;
    reaches *found;
    uintptr_t *fetched;
} search;

static void clear(const search *in) {
    const size_t bytes =
        (size_t)((in->end_scale - in->first_scale) * in->precision->bytes) + QD_MAX_LANES * sizeof(float);
    memset(in->found->below, 0, bytes);
    memset(in->found->above, 0, bytes);
}

static uintptr_t take_fetch(const search *in, int64_t bytes) {
    *in->fetched += bytes;
    return *in->fetched - bytes;
}

/* Rows that lie pages apart are streams. */
static qd_fetch fetch_for(const search *in, const qd_span *span) {
    const int64_t row_bytes = span->width * span->bytes;
    if (span->rows > 1)
        return qd_fetch_ahead(span->input, row_bytes >= PAGE ? QD_JUST_AHEAD / 2
                                                             : QD_MAX(QD_AHEAD, span->rows * row_bytes));
    if (in->fetched)
        return (qd_fetch){take_fetch(in, span->count * span->bytes * REACH_PACE / QD_FULL_PACE), REACH_PACE};
    return qd_fetch_ahead(span->input, QD_AHEAD / 2);
}

static void raise_reach(const search *in, int64_t index, int64_t scale, qd_span span) {
    const qd_plan *plan = in->slab->plan;
    const qd_axis *last = &plan->layout.axes[plan->layout.rank - 1];
    const int64_t offset = (scale - in->first_scale) * in->precision->bytes;
    span.dtype = plan->job.dtype;
    span.bytes = qd_traits(span.dtype)->bits / 8;
    span.symmetric = plan->symmetric;
    span.nan_is_zero = plan->job.nan_is_zero;
    span.input = qd_slab_input(in->slab, index);
    span.limit = qd_slab_input(in->slab, in->slab->end);
    span.width = last->size;
    span.block = last->block;
    span.fetch = fetch_for(in, &span);
    in->precision->raise_reach(&span, (qd_reach){in->found->below + offset, in->found->above + offset});
}

/* The indexes along an axis that have both elements and scales in the search. The axis's index 0 is the
 * element `start`, and has the scale `scale`. */
static void clip(const search *in, const qd_axis *axis, int64_t start, int64_t scale, int64_t *from,
                 int64_t *to) {
    *from = 0;
    *to = axis->size;
    if (scale < in->first_scale)
        *from = (in->first_scale - scale) / axis->scale_stride * axis->block;
    if (start < in->first)
        *from = QD_MAX(*from, (in->first - start) / axis->stride);
    if (axis == in->slab->plan->layout.axes || scale + axis[-1].scale_stride > in->end_scale)
        *to = QD_MIN(*to, qd_divide_up(in->end_scale - scale, axis->scale_stride) * axis->block);
    if (start + axis->size * axis->stride > in->end)
        *to = QD_MIN(*to, qd_divide_up(in->end - start, axis->stride));
}

static void search_rows(const search *in, const qd_axis *last, int64_t start, int64_t scale, int64_t rows) {
    int64_t from, to;
    clip(in, last, start, scale, &from, &to);
    if (from < to)
        raise_reach(in, start + from, scale + from / last->block,
                    (qd_span){.rows = rows, .column = from, .count = to - from});
}

/* On the last axis but one, whole rows go to the kernel together. Returns how many rows were searched. */
static int64_t search_some_rows(const search *in, const qd_axis *axis, int64_t start, int64_t scale,
                                int64_t rows) {
    const int64_t width = axis->stride;
    rows = start < in->first ? 1 : QD_MIN(rows, (in->end - start) / width);
    if (axis->block > 1) { /* they share their scales */
        rows = QD_MIN(rows, QD_MAX(ROWS_AT_ONCE, ELEMENTS_AT_ONCE / width));
    } else { /* their scales follow each other */
        rows = scale < in->first_scale ? 1 : QD_MIN(rows, (in->end_scale - scale) / axis->scale_stride);
        if (rows > 1) {
            raise_reach(in, start, scale, (qd_span){.rows = 1, .count = rows * width});
            return rows;
        }
    }
    rows = QD_MAX(rows, 1);
    search_rows(in, axis + 1, start, scale, rows);
    return rows;
}

static void search_axis(const search *in, int position, int64_t start, int64_t scale) {
    const qd_layout *layout = &in->slab->plan->layout;
    const qd_axis *axis = &layout->axes[position];
    if (layout->rank == 1) {
        search_rows(in, axis, start, scale, 1);
        return;
    }
    int64_t index, end;
    clip(in, axis, start, scale, &index, &end);
    while (index < end) {
        const int64_t block = index / axis->block,
                      block_end = axis->block > 1 ? QD_MIN((block + 1) * axis->block, end) : end;
        const int64_t inner_start = start + index * axis->stride,
                      inner_scale = scale + block * axis->scale_stride;
        if (position == layout->rank - 2) {
            index += search_some_rows(in, axis, inner_start, inner_scale, block_end - index);
        } else {
            search_axis(in, position + 1, inner_start, inner_scale);
            index++;
        }
    }
}

typedef struct {
    search whole;
    size_t parts;
    pthread_mutex_t lock; /* of whole.found */
} shared_search;

static void search_part(void *argument, size_t part) {
    shared_search *shared = argument;
    const search *whole = &shared->whole;
    reaches found;
    search in = *whole;
    in.first = qd_part_start(whole->first, whole->end, shared->parts, part);
    in.end = qd_part_start(whole->first, whole->end, shared->parts, part + 1);
    in.found = &found;
    clear(&in);
    search_axis(&in, 0, 0, 0);
    /* A reach is a magnitude, so the part's own merge like any other values. */
    const int bytes = in.precision->bytes;
    qd_span span = {.dtype = bytes == sizeof(double) ? QD_F64 : QD_F32,
                    .bytes = bytes,
                    .symmetric = true,
                    .limit = &found + 1,
                    .rows = 1,
                    .count = in.end_scale - in.first_scale,
                    .block = 1,
                    .fetch = qd_fetch_ahead(&found, 0)};
    pthread_mutex_lock(&shared->lock);
    span.input = found.below;
    in.precision->raise_reach(&span, (qd_reach){nullptr, whole->found->below});
    span.input = found.above;
    in.precision->raise_reach(&span, (qd_reach){nullptr, whole->found->above});
    pthread_mutex_unlock(&shared->lock);
}

static void find_reaches(const search *in) {
    clear(in);
    const qd_executor *executor = in->slab->executor;
    if (!executor || executor->threads < 2) {
        search_axis(in, 0, 0, 0);
        return;
    }
    shared_search shared = {*in, qd_parts_of(in->end - in->first), PTHREAD_MUTEX_INITIALIZER};
    qd_split(in->slab->executor, shared.parts, search_part, &shared);
    pthread_mutex_destroy(&shared.lock);
}

static qd_range_rule rule_of(const qd_plan *plan) {
    return (qd_range_rule){plan->job.profile, plan->job.dtype == QD_F64, plan->symmetric,
                           plan->params.storage, plan->params.scales.dtype};
}

static bool may_be_usual(const qd_plan *plan) {
    return plan->job.dtype != QD_F64 && plan->params.scales.dtype != QD_F64 &&
           plan->params.storage.bits <= 16;
}

static void *place_in(qd_array array, int64_t index) {
    return (char *)array.data + qd_dtype_bytes(array.dtype, index);
}

/* Returns how many of the window's scales the quick kernel took. */
static int64_t solve_usual(const search *in, const qd_range_rule *rule) {
    const qd_params *params = &in->slab->plan->params;
    if (!may_be_usual(in->slab->plan))
        return 0;
    const int64_t count = in->end_scale - in->first_scale;
    return in->slab->kernels->solve_usual(rule, (qd_reach){in->found->below, in->found->above}, count,
                                          place_in(params->scales, in->first_scale),
                                          place_in(params->zero_points, in->first_scale),
                                          in->fetched ? take_fetch(in, count * QD_FETCHED_PER_SCALE) : 0);
}

static bool solve(const search *in) {
    const qd_plan *plan = in->slab->plan;
    const qd_params *params = &plan->params;
    const qd_kernels *kernels = in->slab->kernels;
    const qd_range_rule rule = rule_of(plan);
    for (int64_t scale = in->first_scale + solve_usual(in, &rule); scale < in->end_scale;
         scale += SOLVED_AT_ONCE) {
        const int64_t count = QD_MIN(in->end_scale - scale, SOLVED_AT_ONCE);
        double below[SOLVED_AT_ONCE], above[SOLVED_AT_ONCE], scales[SOLVED_AT_ONCE],
            zero_points[SOLVED_AT_ONCE];
        if (!rule.symmetric)
            kernels->read_doubles(rule.is_double ? QD_F64 : QD_F32, in->found->below, scale - in->first_scale,
                                  count, below);
        kernels->read_doubles(rule.is_double ? QD_F64 : QD_F32, in->found->above, scale - in->first_scale,
                              count, above);
        if (!kernels->solve(&rule, below, above, count, scales, zero_points))
            return false;
        kernels->write_doubles(params->scales.dtype, (void *)params->scales.data, scale, count, scales);
        kernels->write_doubles(params->zero_points.dtype, (void *)params->zero_points.data, scale, count,
                               zero_points);
    }
    return true;
}

static bool compute(const qd_slab *slab, int64_t first, int64_t end, int64_t first_scale, int64_t end_scale,
                    uintptr_t *fetched) {
    const qd_precision *precision =
        slab->plan->job.dtype == QD_F64 ? &slab->kernels->f64 : &slab->kernels->f32;
    reaches found;
    search in = {slab, precision, first_scale, first_scale, first, end, &found, fetched};
    for (; in.first_scale < end_scale; in.first_scale = in.end_scale) {
        in.end_scale = QD_MIN(end_scale, in.first_scale + WINDOW_BYTES / precision->bytes);
        if (first < end)
            find_reaches(&in);
        else
            clear(&in);
        if (!solve(&in))
            return false;
    }
    return true;
}

bool qd_minmax(const qd_slab *slab, int64_t first, int64_t end, uintptr_t *fetched) {
    const qd_layout *layout = &slab->plan->layout;
    return compute(slab, first, end, qd_layout_scale(layout, first), qd_layout_scale(layout, end), fetched);
}

bool qd_takes_one_pass(const qd_plan *plan, const qd_arithmetic *how) {
    const int64_t block = plan->layout.axes[0].block;
    const bool has_short_blocks = plan->layout.rank == 1 && (block == 32 || block == 64 || block == 128);
    const bool only_quantizes = plan->job.direction == QD_QUANTIZE && !plan->job.measure && !plan->searches;
    return has_short_blocks && only_quantizes && may_be_usual(plan) && !how->has_float_codes &&
           how->code_bits <= 8;
}

int64_t qd_minmax_and_quantize(const qd_slab *slab, const qd_arithmetic *how, int64_t first, int64_t count,
                               int64_t stride, qd_tally *tally) {
    const qd_plan *plan = slab->plan;
    const int64_t block = plan->layout.axes[0].block;
    const qd_range_rule rule = rule_of(plan);
    qd_block_runs runs = {
        .input = qd_slab_input(slab, first),
        .codes = qd_slab_output(slab, first),
        .scales = place_in(plan->params.scales, first / block),
        .zero_points = place_in(plan->params.zero_points, first / block),
        .block = block,
        .count = count / block,
        .stride = stride / block,
        .has_zero_points = qd_has_zero_points(plan),
        .bypass_cache = qd_slab_bypasses_cache(slab, first, stride),
    };
    const int64_t taken = slab->kernels->quantize_blocks(how, &rule, &runs);
    tally->clipped += runs.clipped;
    return taken * block;
}

void qd_minmax_of_nothing(const qd_slab *slab) {
    compute(slab, 0, 0, 0, slab->plan->params.count, nullptr);
}
