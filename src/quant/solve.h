/* What the parts of solving share. A distribution has the magnitudes on each side of zero, and takes the
 * values of a bin to be spread evenly over the part of it that min, max and low_bits leave possible. */
#pragma once

#include "kernels/kernels.h"
#include "quant/summary_bins.h"

enum {
    QD_ABOVE, /* the sides */
    QD_BELOW,
    QD_MAX_BINS_OF_A_SIDE = (255 - QD_FINE_POWERS) * 128 + QD_FINE_SLOTS_OF_A_SIGN
};

/* Of some magnitudes: their number, their sum, and the sum of their squares. */
typedef struct {
    double count, sum, squares;
} qd_moments;

typedef struct {
    float low, high;
    qd_moments onward; /* of this bin and all that follow */
} qd_bin;

typedef struct {
    qd_bin *bins; /* rising, and then an empty one */
    int count;
    float reach; /* the greatest magnitude, or 0 */
    uint32_t fine_floor;
    uint16_t first_bin[QD_MAX_BINS_OF_A_SIDE]; /* at or after each position, up to that of `reach` */
} qd_side;

struct qd_distribution {
    const qd_summary *summary;
    qd_side sides[2];
    qd_bin bins[];
};

/* Positions number all bins of a side, with a count or not. */
static inline uint32_t qd_position_of(const qd_side *side, float magnitude) {
    const uint32_t key = qd_float_bits(magnitude) >> QD_KEY_SHIFT, coarse = QD_MIN(key, side->fine_floor);
    return coarse / QD_KEYS_IN_COARSE_BIN + (key - coarse);
}

/* Of the magnitudes above `edge`, which is 0 or more. */
static inline qd_moments qd_tail(const qd_side *side, float edge) {
    if (edge >= side->reach)
        return (qd_moments){};
    const qd_bin *bin = &side->bins[side->first_bin[qd_position_of(side, edge)]];
    if (edge < bin->low)
        return bin->onward;
    const qd_moments rest = bin[1].onward;
    if (edge >= bin->high)
        return rest;
    const double low = edge, high = bin->high;
    const double count = (bin->onward.count - rest.count) * (high - low) / (high - bin->low);
    return (qd_moments){rest.count + count, rest.sum + count * (low + high) / 2,
                        rest.squares + count * (low * low + low * high + high * high) * (1.0 / 3)};
}

/* The parameters that a range gives. On each side, its codes stand for `steps` magnitudes besides zero. */
typedef struct {
    double reach[2];
    double scale;
    int64_t zero_point, steps[2];
    qd_dtype codes;
} qd_grid;

/* By the profile's rule. A symmetric rule takes the greater reach for both. */
qd_grid qd_grid_of(const qd_range_rule *rule, double below, double above);

/* The magnitude of a side's code number `step`. */
double qd_grid_level(const qd_grid *grid, int64_t step);

/* solve_predict.c: the sum of squared errors, and the number of values that saturate. */
double qd_predict_noise(const qd_distribution *distribution, const qd_grid *grid);
double qd_predict_clipped(const qd_distribution *distribution, const qd_range_rule *rule,
                          const qd_grid *grid);

static inline bool qd_takes_percentile(qd_range_method method) {
    return method == QD_RANGE_PERCENTILE || method == QD_RANGE_MAGNITUDE;
}

/* The methods, each in a file of its own. `widest` is the grid of minmax, and no result reaches past it. */
qd_grid qd_solve_percentile(const qd_distribution *distribution, const qd_range_rule *rule,
                            const qd_goal *goal);
qd_grid qd_solve_entropy(const qd_distribution *distribution, const qd_range_rule *rule,
                         const qd_grid *widest);
qd_grid qd_solve_mse(const qd_distribution *distribution, const qd_range_rule *rule, const qd_grid *widest);
