#include "quant/echoes.h"

#include "base/fail.h"
#include "quant/layout.h"

constexpr int MOST_ECHOES = 32;
constexpr int64_t SHORTEST_ECHO = 512; /* elements */
constexpr int CODES_IN_A_BYTE = 4;     /* at most */

/* Runs of elements that follow each other, and have the same scales. */
typedef struct {
    int64_t first, length;
    int count;
} echoes;

/* What is read after the tile at this column of this run, and of the other streams. */
static int64_t read_next(echoes runs, int streams, int run, int64_t column, int64_t count) {
    if (run + streams < runs.count)
        return runs.first + (run + streams) * runs.length + column;
    return runs.first +
           (column + count + QD_GROUP <= runs.length ? column + count : runs.count * runs.length);
}

static bool apply_echoes(const qd_tiling *job, qd_walk *walk, echoes runs, qd_tally *tally) {
    const int64_t whole = qd_whole_groups(runs.length);
    const bool are_streams = runs.count <= job->streams && runs.length >= QD_LONG_STREAM;
    qd_tile tile;
    for (int64_t column = 0; column < whole; column += tile.count) {
        qd_next_tile(job, walk, runs.first + column, runs.first + whole, &tile);
        tile.stride = runs.length;
        for (int run = 0; run < runs.count; run += job->streams) {
            const int64_t first = runs.first + run * runs.length + column;
            const int64_t fetched =
                are_streams ? first : read_next(runs, job->streams, run, column, tile.count);
            tile.fetch = qd_fetch_ahead(qd_slab_input(job->slab, fetched), are_streams ? QD_JUST_AHEAD : 0);
            tile.more_runs = QD_MIN(job->streams, runs.count - run) - 1;
            if (!qd_apply_tile(job, first, &tile, tally))
                return false;
        }
    }
    for (int64_t run = 0, first = runs.first; run < runs.count; run++, first += runs.length)
        if (!qd_apply(job, walk, first + whole, first + runs.length, nullptr, tally))
            return false;
    return true;
}

/* Among `left` elements. A few long runs read best, unless the walk cannot keep a period's scales. Runs of
 * whole groups are best too, but a long period can afford a remainder. */
static echoes find_echoes(const qd_tiling *job, int64_t first, int64_t left, int64_t period) {
    int64_t unit = qd_multiple_of_both(period, QD_GROUP);
    if (unit * QD_STREAMS > left && period >= QD_LONG_STREAM)
        unit = qd_multiple_of_both(period, CODES_IN_A_BYTE);
    if (period * job->precision->bytes > QD_CONVERTED)
        return (echoes){first, unit, (int)QD_MIN(left / unit, MOST_ECHOES)};
    const int64_t length = left / QD_STREAMS / unit * unit;
    const qd_layout *layout = &job->slab->plan->layout;
    const bool spares_gathering = layout->axes[layout->rank - 1].block > 1;
    return (echoes){first, length,
                    length < (spares_gathering ? SHORTEST_ECHO : QD_LONG_STREAM) ? 0 : QD_STREAMS};
}

bool qd_apply_by_echoes(const qd_tiling *job, qd_walk *walk, int64_t first, int64_t end, qd_tally *tally) {
    const qd_layout *layout = &job->slab->plan->layout;
    const int64_t period = qd_layout_period(layout);
    if (period == 1 || qd_layout_band(layout) < SHORTEST_ECHO * QD_STREAMS * 2)
        return qd_apply(job, walk, first, end, nullptr, tally);
    int64_t done = first;
    while (first < end) {
        const int64_t left = QD_MIN(qd_layout_edge_after(layout, first + 1, 1), end) - first;
        const echoes runs = find_echoes(job, first, left, period);
        if (runs.count < 2) {
            first += qd_whole_groups(left + QD_GROUP - 1);
            continue;
        }
        if (!qd_apply(job, walk, done, first, nullptr, tally) || !apply_echoes(job, walk, runs, tally))
            return false;
        done = first += runs.count * runs.length;
    }
    return qd_apply(job, walk, done, end, nullptr, tally);
}
