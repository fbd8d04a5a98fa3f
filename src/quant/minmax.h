/* Computing a scheme's scales and zero points from the least and greatest value of each block. */
#pragma once

#include "quant/slab.h"

/* Writes those of the whole bands from `first` up to `end` into the plan's arrays, using the slab's executor.
 * Returns false if a value there is not finite. If the bands are in the cache, `fetched` is the address up to
 * which what follows them has been asked for, and moves on; or else null. */
bool qd_minmax(const qd_slab *slab, int64_t first, int64_t end, uintptr_t *fetched);

/* Whether qd_minmax_and_quantize takes this job. */
bool qd_takes_one_pass(const qd_plan *plan, const qd_arithmetic *how);

/* qd_minmax and quantizing in one pass, on QD_STREAMS runs of `count` elements that start `stride` apart.
 * Both are multiples of QD_MAX_LANES blocks. Returns how much of each run it took: it stops before an extreme
 * range in any of them, and plain C takes nothing. */
int64_t qd_minmax_and_quantize(const qd_slab *slab, const qd_arithmetic *how, int64_t first, int64_t count,
                               int64_t stride, qd_tally *tally);

/* Writes those of a tensor with no elements. */
void qd_minmax_of_nothing(const qd_slab *slab);
