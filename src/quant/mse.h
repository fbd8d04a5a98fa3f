/* Improving on minmax's scales and zero points: a search for each block's least squared error. */
#pragma once

#include "quant/slab.h"

/* What to try. It depends on the storage and on the size of a block, never on the values. */
qd_schedule qd_mse_schedule(const qd_plan *plan);

/* Takes the whole bands from `first` up to `end`, for which qd_minmax has just run, using the slab's
 * executor. A block's parameters are replaced only by ones whose codes are measured to have less error. */
void qd_mse(const qd_slab *slab, const qd_arithmetic *arithmetic, const qd_schedule *schedule, int64_t first,
            int64_t end);
