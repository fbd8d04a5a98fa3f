/* Ranges from percentiles, which are interpolated between neighbouring values as NumPy's are. */
#include "quant/solve.h"

static double count_above(const qd_distribution *distribution, bool by_magnitude, float value) {
    return qd_distribution_above(distribution, value) +
           (by_magnitude ? qd_tail(&distribution->sides[QD_BELOW], value).count : 0);
}

/* The value, or the magnitude, that would stand at `index` if they were sorted. */
static double sorted_at(const qd_distribution *distribution, bool by_magnitude, double index) {
    const qd_summary *summary = distribution->summary;
    const double following = (double)summary->count - 1 - index;
    int64_t low = by_magnitude ? 0 : qd_rank_of(summary->min);
    int64_t high = qd_rank_of(by_magnitude ? QD_MAX(-summary->min, summary->max) : summary->max);
    if (following <= 0)
        return qd_value_of_rank((int32_t)high);
    while (low < high && (index > 0 || by_magnitude)) {
        const int64_t middle = low + (high - low) / 2;
        if (count_above(distribution, by_magnitude, qd_value_of_rank((int32_t)middle)) <= following + 0.5)
            high = middle;
        else
            low = middle + 1;
    }
    return qd_value_of_rank((int32_t)low);
}

static double quantile(const qd_distribution *distribution, bool by_magnitude, double share) {
    const double index = share * (double)(distribution->summary->count - 1), before = floor(index);
    const double lower = sorted_at(distribution, by_magnitude, before);
    return lower + (sorted_at(distribution, by_magnitude, before + 1) - lower) * (index - before);
}

qd_grid qd_solve_percentile(const qd_distribution *distribution, const qd_range_rule *rule,
                            const qd_goal *goal) {
    const double clipped = (100 - goal->percentile) / 100;
    if (rule->symmetric || goal->method == QD_RANGE_MAGNITUDE) {
        const double threshold = quantile(distribution, true, 1 - clipped);
        return qd_grid_of(rule, fmin(threshold, -distribution->summary->min),
                          fmin(threshold, distribution->summary->max));
    }
    return qd_grid_of(rule, -quantile(distribution, false, clipped / 2),
                      quantile(distribution, false, 1 - clipped / 2));
}
