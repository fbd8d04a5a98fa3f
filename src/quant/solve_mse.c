/* The range with the least squared error. The search is over its width alone: zero is always a code, so a
 * width fixes where all levels lie, and the best zero point follows by bisection. Where values lie on a grid
 * of their own, as bf16's do, the error has many narrow dips, so the search is dense before it closes in. */
#include "quant/solve.h"

constexpr int MOST_LEVELS_SUMMED = 1024; /* on a side; with more, errors are taken to be uniform */
constexpr int MOST_COARSE_TRIES = 256;
constexpr int DENSE_TRIES = 512;
constexpr int DIPS_FOLLOWED = 8;
constexpr int HALVINGS = 8;

#define COARSE_RATIO 0.9

typedef struct {
    const qd_side *sides;
    const qd_range_rule *rule;
    const qd_grid *widest;
    qd_grid best;
    double least_noise;
} search;

/* Half of what the error falls by for each unit between two levels, when values past `edge` take the outer
 * one. */
static double excess(const qd_side *side, double edge) {
    const qd_moments tail = qd_tail(side, (float)edge);
    return tail.sum - edge * tail.count;
}

static double noise_past(const qd_side *side, double level) {
    const qd_moments tail = qd_tail(side, (float)level);
    return tail.squares - 2 * level * tail.sum + level * level * tail.count;
}

static double noise_of_side(const qd_side *side, const qd_grid *grid, int64_t steps) {
    double noise = side->bins->onward.squares;
    if (steps > MOST_LEVELS_SUMMED) {
        const double top = qd_grid_level(grid, steps);
        const qd_moments nonzero = qd_tail(side, (float)(grid->scale / 2));
        return noise - nonzero.squares + noise_past(side, top) +
               (nonzero.count - qd_tail(side, (float)top).count) * grid->scale * grid->scale / 12;
    }
    const bool is_float = qd_traits(grid->codes)->is_float;
    double level = 0;
    for (int64_t step = 1; step <= steps && level < side->reach; step++) {
        const double next = is_float ? qd_grid_level(grid, step) : (double)step * grid->scale;
        noise -= 2 * (next - level) * excess(side, (level + next) / 2);
        level = next;
    }
    return noise;
}

/* The best grid whose range is this share of the widest. */
static qd_grid grid_at(const search *in, double share) {
    const double below = in->widest->reach[QD_BELOW], above = in->widest->reach[QD_ABOVE];
    if (in->rule->symmetric)
        return qd_grid_of(in->rule, 0, above * share);
    const double steps = (double)(in->rule->storage.max - in->rule->storage.min);
    const double width = (below + above) * share, step = width / steps;
    const double least_below = QD_MAX(width - above, 0), most_below = QD_MIN(below, width);
    double low = rint(least_below / step), high = rint(most_below / step);
    while (low < high) {
        const double middle = floor((low + high) / 2);
        if (excess(&in->sides[QD_BELOW], (middle + 0.5) * step) >
            excess(&in->sides[QD_ABOVE], (steps - middle - 0.5) * step))
            low = middle + 1;
        else
            high = middle;
    }
    const double chosen = QD_MIN(QD_MAX(low * step, least_below), most_below);
    return qd_grid_of(in->rule, chosen, QD_MIN(width - chosen, above));
}

static double try_grid(search *in, const qd_grid *grid) {
    const double noise = noise_of_side(&in->sides[QD_ABOVE], grid, grid->steps[QD_ABOVE]) +
                         noise_of_side(&in->sides[QD_BELOW], grid, grid->steps[QD_BELOW]);
    if (noise < in->least_noise && grid->scale <= in->widest->scale) {
        in->least_noise = noise;
        in->best = *grid;
    }
    return noise;
}

static double try_share(search *in, double share) {
    const qd_grid grid = grid_at(in, QD_MIN(share, 1));
    return try_grid(in, &grid);
}

/* Whether clipping alone costs a grid more than all errors cost the best, as it then does any narrower one.
 */
static bool is_too_narrow(const search *in, double share) {
    const qd_grid grid = grid_at(in, share);
    return noise_past(&in->sides[QD_ABOVE], qd_grid_level(&grid, grid.steps[QD_ABOVE])) +
               noise_past(&in->sides[QD_BELOW], qd_grid_level(&grid, grid.steps[QD_BELOW])) >
           in->least_noise;
}

static double find_narrowest(search *in) {
    double narrow = 1, wide = 1;
    for (int tries = 0; tries < MOST_COARSE_TRIES && !is_too_narrow(in, narrow); tries++) {
        try_share(in, narrow);
        wide = narrow;
        narrow *= COARSE_RATIO;
    }
    for (int halving = 0; halving < HALVINGS; halving++) {
        const double middle = (narrow + wide) / 2;
        *(is_too_narrow(in, middle) ? &narrow : &wide) = middle;
    }
    return narrow;
}

static void close_in(search *in, double share, double noise, double ratio) {
    for (int halving = 0; halving < HALVINGS; halving++) {
        ratio = sqrt(ratio);
        const double narrower = try_share(in, share * ratio), wider = try_share(in, share / ratio);
        if (QD_MIN(narrower, wider) < noise) {
            share = narrower < wider ? share * ratio : share / ratio;
            noise = QD_MIN(narrower, wider);
        }
    }
}

static void follow_dips(search *in, const double *noises, double ratio) {
    double last = -INFINITY;
    for (int dip = 0; dip < DIPS_FOLLOWED; dip++) {
        int deepest = -1;
        for (int index = 0; index < DENSE_TRIES; index++) {
            const double noise = noises[index];
            if (noise > last && noise <= noises[QD_MAX(index - 1, 0)] &&
                noise <= noises[QD_MIN(index + 1, DENSE_TRIES - 1)] &&
                (deepest < 0 || noise < noises[deepest]))
                deepest = index;
        }
        if (deepest < 0)
            return;
        last = noises[deepest];
        close_in(in, pow(ratio, deepest), last, ratio);
    }
}

qd_grid qd_solve_mse(const qd_distribution *distribution, const qd_range_rule *rule, const qd_grid *widest) {
    const double widest_noise = qd_predict_noise(distribution, widest);
    if (widest_noise == 0)
        return *widest;
    search in = {distribution->sides, rule, widest, *widest, INFINITY};
    try_grid(&in, widest);
    const double ratio = pow(find_narrowest(&in), 1.0 / (DENSE_TRIES - 1));
    double noises[DENSE_TRIES];
    for (int index = 0; index < DENSE_TRIES; index++)
        noises[index] = try_share(&in, pow(ratio, index));
    follow_dips(&in, noises, ratio);
    /* The search's sums lose digits when errors are tiny beside the values, and this one does not. */
    return qd_predict_noise(distribution, &in.best) < widest_noise ? in.best : *widest;
}
