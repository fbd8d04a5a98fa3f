/* One call of qd_plan_run, and the way that it is cut into parts for threads. */
#pragma once

#include "kernels/kernels.h"

constexpr int QD_PART = 1 << 20;   /* elements of the cheapest work: about 100 microseconds */
constexpr int QD_SEARCH_COST = 16; /* of an element whose scale is searched for, in those */
constexpr int QD_MAX_PARTS = 128;

typedef struct {
    const qd_plan *plan;
    const qd_kernels *kernels;
    int64_t first, end;
    const char *input; /* at `first` */
    char *output;
    qd_executor *executor;
    bool bypass_cache; /* where the output is aligned for it */
} qd_slab;

static inline const char *qd_slab_input(const qd_slab *slab, int64_t index) {
    return slab->input + qd_dtype_bytes(slab->plan->job.dtype, index - slab->first);
}

static inline char *qd_slab_output(const qd_slab *slab, int64_t index) {
    return slab->output + qd_dtype_bytes(slab->plan->output_dtype, index - slab->first);
}

/* For output from `first` on, and in further runs `stride` elements apart, unless that is 0. Runs that take
 * turns must each write whole lines: a part of one goes to memory alone, which is slower than the cache. */
static inline bool qd_slab_bypasses_cache(const qd_slab *slab, int64_t first, int64_t stride) {
    return slab->bypass_cache &&
           ((uintptr_t)qd_slab_output(slab, first) | (uintptr_t)qd_slab_output(slab, first + stride)) %
                   (stride ? 64 : 16) ==
               0;
}

/* Parts depend on the work alone, so that sums do not depend on the threads. */
static inline size_t qd_parts_of(int64_t work) {
    const int64_t parts = work / QD_PART;
    return (size_t)(parts < 1 ? 1 : parts > QD_MAX_PARTS ? QD_MAX_PARTS : parts);
}

static inline int64_t qd_part_start(int64_t first, int64_t end, size_t parts, size_t part) {
    return part == parts ? end : first + (end - first) / (int64_t)parts / QD_GROUP * QD_GROUP * (int64_t)part;
}

static inline void qd_split(qd_executor *executor, size_t parts, void (*work)(void *argument, size_t part),
                            void *argument) {
    if (executor && executor->threads > 1 && parts > 1)
        executor->split(executor, parts, work, argument);
    else
        for (size_t part = 0; part < parts; part++)
            work(argument, part);
}
