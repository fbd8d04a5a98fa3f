/* Rows that share their scales echo each other, so a tile that is prepared for one serves others too. */
#pragma once

#include "quant/tiles.h"

/* As qd_apply, but in whichever order is quickest. */
bool qd_apply_by_echoes(const qd_tiling *job, qd_walk *walk, int64_t first, int64_t end, qd_tally *tally);
