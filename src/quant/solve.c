/* From a distribution and a goal to parameters, and what they would cost. */
#include "quant/solve.h"

#include "kernels/small_float.h"
#include "quant/elements.h"

#include <inttypes.h>

static const char *const method_names[QD_RANGE_METHOD_COUNT] = {"minmax", "percentile", "entropy", "mse",
                                                                "magnitude"};

qd_code qd_range_method_parse(const char *name, qd_range_method *method, qd_error *error) {
    for (*method = 0; *method < QD_RANGE_METHOD_COUNT; ++*method)
        if (strcmp(name, method_names[*method]) == 0)
            return QD_OK;
    return qd_invalid(error, "method is \"%.64s\"; it must be minmax, percentile, magnitude, entropy or mse",
                      name);
}

const char *qd_range_method_name(qd_range_method method) {
    return method_names[method];
}

qd_code qd_goal_check(const qd_goal *goal, qd_error *error) {
    QD_TRY(qd_scheme_check(&goal->scheme, error));
    if (goal->scheme.method != QD_MINMAX || (unsigned)goal->method >= QD_RANGE_METHOD_COUNT)
        return qd_invalid(error, "a goal's method must be a qd_range_method, and its scheme's QD_MINMAX");
    if (goal->scheme.granularity == QD_SUB_CHANNEL)
        return qd_invalid(error,
                          "%s is given, but a calibration is solved per-tensor, or per-channel with axis",
                          goal->scheme.block_size ? "block_size" : "block_shape");
    if (goal->scheme.granularity == QD_PER_AXIS && goal->method != QD_RANGE_MINMAX)
        return qd_invalid(error, "method is %s; with axis it must be minmax, as a channel has only its range",
                          method_names[goal->method]);
    if (qd_takes_percentile(goal->method) && !(goal->percentile >= 1 && goal->percentile <= 100))
        return qd_invalid(error, "percentile is %g; it must be from 1 to 100, in percent, such as 99.99",
                          goal->percentile);
    return QD_OK;
}

qd_grid qd_grid_of(const qd_range_rule *rule, double below, double above) {
    below = below > 0 ? (float)below : 0;
    above = above > 0 ? (float)above : 0;
    if (rule->symmetric)
        below = above = QD_MAX(below, above);
    double scale, zero_point, rounded;
    qd_kernels_in_use()->solve(rule, &below, &above, 1, &scale, &zero_point);
    qd_write_doubles(rule->scale_dtype, &rounded, 0, 1, &scale);
    qd_grid grid = {.reach = {[QD_ABOVE] = above, [QD_BELOW] = below},
                    .scale = qd_element(rule->scale_dtype, &rounded, 0),
                    .zero_point = (int64_t)zero_point,
                    .codes = rule->storage.dtype};
    const bool is_float = qd_traits(grid.codes)->is_float;
    grid.steps[QD_ABOVE] =
        is_float ? qd_small_float_of(grid.codes).largest : rule->storage.max - grid.zero_point;
    grid.steps[QD_BELOW] = is_float ? grid.steps[QD_ABOVE] : grid.zero_point - rule->storage.min;
    return grid;
}

double qd_grid_level(const qd_grid *grid, int64_t step) {
    if (qd_traits(grid->codes)->is_float)
        return qd_small_float_value(qd_small_float_of(grid->codes), (uint64_t)step) * grid->scale;
    return (double)step * grid->scale;
}

static qd_code check_solvable(const qd_summary *summary, const qd_scheme *scheme, qd_error *error) {
    if (summary->count == 0)
        return qd_fail(error, QD_FAILED_PRECONDITION,
                       "it has no finite value to take a range from (%" PRId64 " non-finite, %" PRId64
                       " ignored)",
                       summary->nonfinite, summary->ignored);
    if (scheme->granularity != QD_PER_AXIS)
        return QD_OK;
    const qd_channels *channels = &summary->channels;
    if (!channels->are_kept)
        return qd_fail(error, QD_FAILED_PRECONDITION,
                       "axis is %d, but it was observed with no axis; observe it with one", scheme->axis);
    if (scheme->axis != (scheme->axis < 0 ? channels->axis_from_end : channels->axis))
        return qd_fail(error, QD_FAILED_PRECONDITION, "axis is %d, but its channels were kept along axis %d",
                       scheme->axis, qd_known_axis(channels));
    for (int64_t channel = 0; channel < channels->count; channel++)
        if (channels->min[channel] > channels->max[channel])
            return qd_fail(error, QD_FAILED_PRECONDITION,
                           "channel %" PRId64 " has no finite value to take a range from", channel);
    return QD_OK;
}

static qd_grid choose(const qd_distribution *distribution, const qd_goal *goal, const qd_range_rule *rule,
                      const qd_grid *widest) {
    switch (goal->method) {
    case QD_RANGE_PERCENTILE:
    case QD_RANGE_MAGNITUDE: {
        /* A percentile among many zeros leaves no range, and a profile's scale for that has no meaning. */
        const qd_grid grid = qd_solve_percentile(distribution, rule, goal);
        const bool is_empty = grid.reach[QD_ABOVE] + grid.reach[QD_BELOW] == 0;
        return is_empty || grid.scale > widest->scale ? *widest : grid;
    }
    case QD_RANGE_ENTROPY: {
        const qd_grid grid = qd_solve_entropy(distribution, rule, widest);
        return grid.scale > widest->scale ? *widest : grid;
    }
    case QD_RANGE_MSE:
        return qd_solve_mse(distribution, rule, widest);
    default:
        return *widest;
    }
}

/* Gives an estimate of the noise. Only the channels' ranges are known, so each is taken to have as many
 * values as the others, with errors that are uniform over a step or, if it is narrower, over its range. */
static double solve_channels(const qd_summary *summary, const qd_range_rule *rule, double *scales,
                             int64_t *zero_points) {
    double squares = 0, live = 0;
    for (int64_t channel = 0; channel < summary->channels.count; channel++) {
        const qd_grid grid =
            qd_grid_of(rule, -summary->channels.min[channel], summary->channels.max[channel]);
        scales[channel] = grid.scale;
        zero_points[channel] = grid.zero_point;
        const double width = grid.reach[QD_ABOVE] + grid.reach[QD_BELOW], step = QD_MIN(grid.scale, width);
        squares += step * step / 12;
        live += width > 0;
    }
    return live > 0 ? squares / live * (double)(summary->count - summary->zeros) : 0;
}

qd_code qd_distribution_solve(const qd_distribution *distribution, const qd_goal *goal, double *scales,
                              int64_t *zero_points, qd_solution *solution, qd_error *error) {
    const qd_summary *summary = distribution->summary;
    QD_TRY(qd_goal_check(goal, error));
    QD_TRY(check_solvable(summary, &goal->scheme, error));
    qd_scheme whole = goal->scheme;
    whole.granularity = QD_PER_TENSOR;
    qd_params *params = &solution->params;
    QD_TRY(qd_scheme_params(&whole, goal->profile, QD_F32, &(qd_shape){}, params, error));
    const bool is_float = qd_traits(params->storage.dtype)->is_float;
    const qd_range_rule rule = {.profile = goal->profile,
                                .symmetric = whole.symmetric || is_float,
                                .storage = params->storage,
                                .scale_dtype = params->scales.dtype};
    params->scales = (qd_array){QD_F64, scales};
    params->zero_points = (qd_array){QD_I64, zero_points};

    const qd_grid widest = qd_grid_of(&rule, -summary->min, summary->max);
    const qd_grid grid = choose(distribution, goal, &rule, &widest);
    double noise = qd_predict_noise(distribution, &grid);
    if (goal->scheme.granularity == QD_PER_AXIS) {
        params->granularity = QD_PER_AXIS;
        params->axis = qd_known_axis(&summary->channels);
        params->count = summary->channels.count;
        const double of_channels = solve_channels(summary, &rule, scales, zero_points);
        noise = is_float ? noise : of_channels; /* a float's errors are relative, under any scale */
        solution->clipped_fraction = 0;
    } else {
        *scales = grid.scale;
        *zero_points = grid.zero_point;
        solution->clipped_fraction = qd_predict_clipped(distribution, &rule, &grid) / (double)summary->count;
    }
    const qd_side *sides = distribution->sides;
    solution->sqnr_db = qd_tally_sqnr_db(
        &(qd_tally){.signal = sides[QD_ABOVE].bins->onward.squares + sides[QD_BELOW].bins->onward.squares,
                    .noise = noise});
    solution->min = (float)(0 - grid.reach[QD_BELOW]);
    solution->max = (float)grid.reach[QD_ABOVE];
    return QD_OK;
}
