/* The one walk over a layout. It cuts a run of elements into tiles, and gives each tile its scales and zero
 * points in the kernels' precision. A walk lives on the stack of the thread that uses it.
 *
 * Any layout falls into long regions, in each of which a short pattern of scales repeats, either on the same
 * scales or moving on through them. Where that pattern is trivial a tile points straight at the scales;
 * otherwise they are gathered through a map of the pattern. */
#pragma once

#include "kernels/kernels.h"

constexpr int QD_TILE = 2048;           /* the most scales that are gathered for a tile */
constexpr int QD_PATTERN = 512;         /* the longest pattern */
constexpr int QD_CONVERTED = 32 * 1024; /* bytes of scales kept in the kernels' precision */
/* bytes that a gather's unused lanes may touch */
constexpr int QD_SPARE = (QD_PATTERN + 2 * QD_MAX_LANES) * 4;

typedef struct {
    qd_layout layout;
    int shift;              /* an element of `layout` stands for 2^shift of the tensor */
    int axis;               /* that the pattern repeats along */
    int64_t period, step;   /* its length, and the scales that each repeat moves on by */
    int64_t region, extent; /* regions start afresh at each multiple of the extent */
    int fall;               /* the most that the map goes back by */
    int64_t mapped;         /* entries of `map` that have been filled in */
    int32_t map[2 * QD_PATTERN + QD_TILE + QD_MAX_LANES];
} qd_pattern;

typedef struct {
    const qd_plan *plan;
    const qd_precision *precision;
    int arrays;                             /* 1 if the zero points are all 0, or else 2 */
    int64_t readable_first, readable_end;   /* the scales that no other thread is writing */
    int64_t converted_first, converted_end; /* the scales in `converted` */
    qd_pattern fine, coarse;
    struct {
        const qd_pattern *pattern;
        int64_t scale, count;
    } repeats; /* what `gathered` holds, if it is whole repeats on the same scales */
    alignas(64) char converted[2][QD_SPARE + QD_CONVERTED + QD_SPARE];
    alignas(64) char gathered[2][(QD_PATTERN + QD_TILE + QD_MAX_LANES) * sizeof(double)];
} qd_walk;

static inline int64_t qd_whole_groups(int64_t count) {
    return count / QD_GROUP * QD_GROUP;
}

/* False if they are known to be all 0. */
bool qd_has_zero_points(const qd_plan *plan);

void qd_walk_init(qd_walk *walk, const qd_plan *plan, const qd_precision *precision);

/* Keeps the walk to these scales, which have just been computed. */
void qd_walk_confine(qd_walk *walk, int64_t first_scale, int64_t end_scale);

/* Sets the count, scales and zero points of the tile that starts at `first` and has at most `most` elements.
 * They stay valid until the next call. The count is a multiple of QD_GROUP, unless `most` is less; then the
 * scales are filled up to a group with ones that clip no zero. */
void qd_walk_tile(qd_walk *walk, int64_t first, int64_t most, qd_tile *tile);
