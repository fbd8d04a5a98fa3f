/* Running a kernel over the tiles of a run of elements whose scales are known. A result of false means bad
 * input. */
#pragma once

#include "quant/slab.h"
#include "quant/walk.h"

/* Elements. A shorter stream ends before the processor has got ahead in it. */
constexpr int64_t QD_LONG_STREAM = 4096;

typedef struct {
    const qd_slab *slab;
    const qd_arithmetic *how;
    const qd_precision *precision;
    int streams; /* QD_STREAMS, or 1 */
} qd_tiling;

/* As qd_walk_tile, but short enough to be measured, if the job measures. */
void qd_next_tile(const qd_tiling *job, qd_walk *walk, int64_t first, int64_t end, qd_tile *tile);

/* On the elements from `first` on, which have the tile's scales. */
bool qd_apply_tile(const qd_tiling *job, int64_t first, qd_tile *tile, qd_tally *tally);

/* Tile after tile. Without a `fetch`, the input is fetched a little before it is used. */
bool qd_apply(const qd_tiling *job, qd_walk *walk, int64_t first, int64_t end, qd_fetch *fetch,
              qd_tally *tally);
