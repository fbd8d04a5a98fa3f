/* Quantize, dequantize and fake-quantize. A job is checked once into a plan, which then runs over the whole
 * tensor or slab by slab. The caller owns all memory and all threads; a plan needs no clean-up. */
#ifndef QUANTD_QUANTIZE_H
#define QUANTD_QUANTIZE_H

#include <quantd/params.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    QD_QUANTIZE,
    QD_DEQUANTIZE,
    QD_FAKE_QUANTIZE
} qd_direction;

typedef struct {
    qd_direction direction;
    qd_dtype dtype; /* of the input */
    qd_shape shape;
    const qd_params *params; /* exactly one of these two; dequantize takes params */
    const qd_scheme *scheme;
    qd_profile profile;
    qd_dtype output_dtype; /* dequantize; QD_NO_DTYPE is the expressed type */
    bool packed;           /* quantize 2- and 4-bit codes into packed bytes */
    bool nan_is_zero;      /* otherwise a NaN is an error */
    bool measure;          /* fill in the tally's signal and noise */
} qd_job;

/* Private. Every granularity is a block size for each axis. */
typedef struct {
    int rank;
    struct qd_axis {
        int64_t size, block;
        int64_t stride, scale_stride; /* from one index to the next, and from one block to the next */
    } axes[QD_MAX_RANK];
} qd_layout;

typedef struct {
    qd_params params; /* with every default filled in */
    qd_dtype output_dtype;
    int64_t count; /* of elements */
    /* The rest is private. */
    qd_job job;
    qd_layout layout;
    bool computes_scales, symmetric, searches;
} qd_plan;

/* What runs have seen. Start it at zero; each run adds to it. */
typedef struct {
    int64_t clipped;
    long double signal, noise; /* wide enough for the squares of any f64s */
} qd_tally;

/* Lends the caller's threads to a run. `split` calls `work(argument, part)` once for each part below `parts`,
 * in any order and on any threads, and returns when all have returned. */
typedef struct qd_executor {
    void (*split)(struct qd_executor *executor, size_t parts, void (*work)(void *argument, size_t part),
                  void *argument);
    int threads;
} qd_executor;

/* Checks the job whole. The plan keeps no pointer to the job, its params or its scheme, only to the arrays.
 */
QD_API qd_code qd_plan_init(qd_plan *plan, const qd_job *job, qd_error *error);

/* Gives a scheme's plan the room where its runs write `params.count` scales and zero points, in the dtypes
 * that `params` states. */
QD_API void qd_plan_bind(qd_plan *plan, void *scales, void *zero_points);

/* A slab may end only where no packed byte, and no block whose scale is being computed, is cut in two.
 * These give the nearest such place at or before, and at or after, an element. 0 and `count` are such places.
 */
QD_API int64_t qd_plan_cut_before(const qd_plan *plan, int64_t index);
QD_API int64_t qd_plan_cut_after(const qd_plan *plan, int64_t index);

/* Runs the slab of elements from `first` up to `end`. `input` and `output` point at the slab, at any
 * alignment, and do not overlap. Slabs may run in any order or at once; an empty tensor has one empty slab.
 * `executor` may be NULL. The bits do not depend on it, nor on the cuts, nor on the instruction set; only the
 * last digits of the signal and noise depend on the cuts. A run takes up to 256 KiB of stack. */
QD_API qd_code qd_plan_run(const qd_plan *plan, int64_t first, int64_t end, const void *input, void *output,
                           qd_executor *executor, qd_tally *tally, qd_error *error);

/* 10 log10(signal / noise), or infinity when there is no noise. */
QD_API double qd_tally_sqnr_db(const qd_tally *tally);

/* The kernels in use: "scalar", "avx2", "avx512" or "neon". At first the best that the processor has. */
QD_API const char *qd_isa(void);

/* Uses the best kernels that the processor has up to the named ones. Refuses an unknown name. */
QD_API qd_code qd_isa_cap(const char *name, qd_error *error);

#ifdef __cplusplus
}
#endif
#endif
