/* Running a kernel over the tiles of a run of elements whose scales are known. Both ways return false for bad
 * input. */
#pragma once

#include "quant/slab.h"
#include "quant/walk.h"

typedef struct {
    const qd_slab *slab;
    const qd_arithmetic *how;
    const qd_precision *precision;
} qd_tiling;

/* In order. Without a `fetch`, the input is fetched a little before it is used. */
bool qd_apply(const qd_tiling *job, qd_walk *walk, int64_t first, int64_t end, qd_fetch *fetch,
              qd_tally *tally);

/* In the quickest order: rows that share more scales than the walk can keep would each convert them afresh.
 */
bool qd_apply_by_windows(const qd_tiling *job, qd_walk *walk, int64_t first, int64_t end, qd_tally *tally);
