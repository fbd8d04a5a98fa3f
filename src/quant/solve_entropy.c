/* The threshold on magnitudes that loses the least information. P is their histogram up to the threshold,
 * with all beyond it in the last bar. Q spreads each code's share evenly over those of its bars that P uses.
 * Q is not scaled up for what was clipped, so that a threshold which leaves a single bar does not look
 * perfect. Zeros are exact under every threshold, and take no part. */
#include "quant/solve.h"

constexpr int BARS = 2048;
constexpr int FEWEST_BARS = 128;
constexpr int BARS_BETWEEN_TRIES = 8;

#define EMPTY_CODE 1e-4 /* stands in for the count of a code that only clipped values reach */

/* Each is a running total over the bars before an index. */
typedef struct {
    double count[BARS + 1], count_log_count[BARS + 1];
    int used[BARS + 1];
} histogram;

static double times_log(double count) {
    return count > 0 ? count * log(count) : 0;
}

static void fill(const qd_distribution *distribution, double reach, histogram *bars) {
    const qd_side *sides = distribution->sides;
    const double total = sides[QD_ABOVE].bins->onward.count + sides[QD_BELOW].bins->onward.count;
    bars->count[0] = bars->count_log_count[0] = bars->used[0] = 0;
    for (int bar = 1; bar <= BARS; bar++) {
        const float edge = (float)(reach * bar / BARS);
        bars->count[bar] =
            total - qd_tail(&sides[QD_ABOVE], edge).count - qd_tail(&sides[QD_BELOW], edge).count;
        const double count = bars->count[bar] - bars->count[bar - 1];
        bars->count_log_count[bar] = bars->count_log_count[bar - 1] + times_log(count);
        bars->used[bar] = bars->used[bar - 1] + (count > 0);
    }
}

/* The Kullback-Leibler divergence of Q from P, times the number of values. */
static double divergence(const histogram *bars, int kept, int codes) {
    const double last_bar = bars->count[BARS] - bars->count[kept - 1];
    double sum = bars->count_log_count[kept - 1] + times_log(last_bar);
    int first = 0;
    for (int code = 1; code < codes; code++) {
        const int end = code * kept / codes, used = bars->used[end] - bars->used[first];
        const double count = bars->count[end] - bars->count[first];
        sum -= used ? count * log(count / used) : 0;
        first = end;
    }
    const double inside = QD_MAX(bars->count[kept] - bars->count[first], EMPTY_CODE);
    return sum - (bars->count[BARS] - bars->count[first]) *
                     log(inside / (bars->used[kept - 1] - bars->used[first] + 1));
}

qd_grid qd_solve_entropy(const qd_distribution *distribution, const qd_range_rule *rule,
                         const qd_grid *widest) {
    const double reach = QD_MAX(widest->reach[QD_ABOVE], widest->reach[QD_BELOW]);
    /* A float's codes are as close, relatively, under every scale, so clipping gains nothing. */
    if (reach == 0 || qd_traits(widest->codes)->is_float)
        return *widest;
    histogram bars;
    fill(distribution, reach, &bars);
    qd_grid best = *widest;
    double least = INFINITY;
    for (int kept = BARS; kept >= FEWEST_BARS; kept -= BARS_BETWEEN_TRIES) {
        const double threshold = reach * kept / BARS;
        const qd_grid grid = qd_grid_of(rule, QD_MIN(widest->reach[QD_BELOW], threshold),
                                        QD_MIN(widest->reach[QD_ABOVE], threshold));
        const int64_t codes = QD_MAX(grid.steps[QD_ABOVE], grid.steps[QD_BELOW]) + 1;
        if (codes > kept)
            break;
        const double lost = divergence(&bars, kept, (int)codes) / bars.count[BARS];
        if (lost < least - 1e-9) { /* a tie, but for rounding, goes to the wider range */
            least = lost;
            best = grid;
        }
    }
    return best;
}
