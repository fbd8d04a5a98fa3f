/* What a grid would cost the values of a distribution. */
#include "kernels/small_float.h"
#include "quant/solve.h"

#include <float.h>

constexpr int PROBES = 16;

/* The magnitude that one comes back as, before it is scaled. */
static double nearest_code(const qd_grid *grid, bool is_float, double top, double scaled) {
    if (scaled >= top)
        return top;
    if (!is_float)
        return (scaled + 0x1p52) - 0x1p52;
    const qd_small_float format = qd_small_float_of(grid->codes);
    return qd_small_float_value(format, qd_small_float_pattern(format, scaled));
}

/* Dequantizing rounds to f32, which can bring a value back exactly. */
static double dequantized(const qd_grid *grid, double code) {
    return (float)QD_MIN(code * grid->scale, FLT_MAX);
}

static double noise_of_side(const qd_side *side, const qd_grid *grid, int64_t steps) {
    const bool is_float = qd_traits(grid->codes)->is_float;
    const double top = qd_grid_level(grid, steps) / grid->scale, inverse = 1 / grid->scale;
    double noise = 0;
    for (const qd_bin *bin = side->bins; bin < side->bins + side->count; bin++) {
        const double first = nearest_code(grid, is_float, top, bin->low * inverse),
                     last = nearest_code(grid, is_float, top, bin->high * inverse);
        const double from = bin->low - dequantized(grid, first), to = bin->high - dequantized(grid, last);
        double mean = (from * from + from * to + to * to) * (1.0 / 3);
        if (first != last) { /* whole cells, and a part of one at each end */
            const double span = (last - first) * grid->scale, cell = is_float ? span : grid->scale;
            mean = (span * cell * cell / 4 + to * to * to - from * from * from) /
                   (3 * ((double)bin->high - bin->low));
        }
        noise += (bin->onward.count - bin[1].onward.count) * QD_MAX(mean, 0);
    }
    return noise;
}

double qd_predict_noise(const qd_distribution *distribution, const qd_grid *grid) {
    return noise_of_side(&distribution->sides[QD_ABOVE], grid, grid->steps[QD_ABOVE]) +
           noise_of_side(&distribution->sides[QD_BELOW], grid, grid->steps[QD_BELOW]);
}

/* The greatest magnitude that does not saturate. Many values can lie right on that edge, as the maximum does
 * in symmetric i4, so the profile's own arithmetic is asked about the f32s around it. */
static float last_unclipped(const qd_range_rule *rule, const qd_grid *grid, int which) {
    const int64_t steps = grid->steps[which];
    const double top = qd_grid_level(grid, steps);
    const double edge = top + (steps ? top - qd_grid_level(grid, steps - 1) : grid->scale) / 2;
    const int32_t middle = qd_rank_of((float)QD_MIN(edge, FLT_MAX));
    const int32_t first = QD_MAX(QD_MIN(middle - PROBES / 2, qd_rank_of(FLT_MAX) - PROBES + 1), 0);
    float probes[PROBES];
    int32_t codes[PROBES];
    for (int index = 0; index < PROBES; index++)
        probes[index] = qd_value_of_rank(which == QD_ABOVE ? first + index : -first - index);

    const qd_params params = {.storage = rule->storage,
                              .count = 1,
                              .scales = {QD_F64, &grid->scale},
                              .zero_points = {QD_I64, &grid->zero_point}};
    const qd_job job = {QD_QUANTIZE, QD_F32, {1, {PROBES}}, &params, .profile = rule->profile};
    qd_plan plan;
    qd_tally tally = {};
    qd_error impossible;
    if (qd_plan_init(&plan, &job, &impossible) == QD_OK)
        (void)qd_plan_run(&plan, 0, PROBES, probes, codes, nullptr, &tally, &impossible);
    return qd_value_of_rank(QD_MAX(first + PROBES - 1 - (int32_t)tally.clipped, 0));
}

double qd_predict_clipped(const qd_distribution *distribution, const qd_range_rule *rule,
                          const qd_grid *grid) {
    return qd_tail(&distribution->sides[QD_ABOVE], last_unclipped(rule, grid, QD_ABOVE)).count +
           qd_tail(&distribution->sides[QD_BELOW], last_unclipped(rule, grid, QD_BELOW)).count;
}
