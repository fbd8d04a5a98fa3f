/* Calibration: observe a tensor's values into a summary, merge summaries, and solve one for parameters.
 * A summary depends only on which values were seen, as f32: not on their order, batches or dtype.
 * The caller owns all memory, which is aligned as malloc's is. Nothing here needs a clean-up. */
#ifndef QUANTD_SUMMARY_H
#define QUANTD_SUMMARY_H

#include <quantd/params.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    QD_MAX_BINS_BYTES = 880 * 1024, /* every bin there is, each with the largest count */
    QD_MAX_BYTES_OF_A_BIN = 11,
    QD_MAX_CHANNELS = 1 << 20
};

/* Of each counter, so that a double holds it exactly. */
#define QD_MAX_OBSERVED ((int64_t)1 << 53)

/* Batches may differ in rank, so the axis is counted from both ends, and each way holds while all agree. */
typedef struct {
    bool are_kept;
    int axis;          /* from 0, or else -1 */
    int axis_from_end; /* from -1 down, or else 0 */
    int64_t count;
    float *min, *max; /* infinity and -infinity for a channel with no value */
} qd_channels;

/* A value's key is its top 20 bits. Below the top four powers of two that the tensor reaches, the last 4 of
 * them are cleared. `bins` has two LEB128 numbers for each key in rising order: its distance from the key
 * before (or from 0), and how many values have it. Zeros have no key. All zeros is the empty summary. */
typedef struct {
    int64_t count; /* of the values that are neither non-finite nor ignored, which the rest describes */
    int64_t nonfinite, ignored;
    int64_t zeros;
    float min, max;    /* a zero is +0 */
    uint32_t low_bits; /* the OR of the values' low 16 bits */
    const uint8_t *bins;
    size_t bins_size;
    qd_channels channels;
} qd_summary;

/* Writes the bins of a summary that has its min and max, from rising keys whose bits need not be cleared.
 * They lie in `memory`, which has QD_MAX_BYTES_OF_A_BIN for each key. */
QD_API qd_code qd_summary_set_bins(qd_summary *summary, const uint32_t *keys, const int64_t *counts,
                                   size_t size, void *memory, qd_error *error);

/* Refuses what no observer could have made. The functions below take only summaries that pass. */
QD_API qd_code qd_summary_check(const qd_summary *summary, qd_error *error);

/* Fails if the channels differ or a counter would overflow. `sum` points into `memory`, which has
 * qd_summary_merge_bytes. */
QD_API size_t qd_summary_merge_bytes(const qd_summary *first, const qd_summary *second);
QD_API qd_code qd_summary_merge(const qd_summary *first, const qd_summary *second, void *memory,
                                qd_summary *sum, qd_error *error);

/* One tensor to observe. Its values and the bounds are rounded to f32 first. */
typedef struct {
    qd_dtype dtype;
    qd_shape shape;
    bool has_axis; /* keep each channel's range too */
    int axis;
    /* Finite values past these count as ignored. With no lower bound, attention masks do: -65504, and all
     * below -3e38. */
    bool has_ignore_below, has_ignore_above;
    double ignore_below, ignore_above;
} qd_observation;

typedef struct qd_observer qd_observer;

/* Checks the observation, and gives the bytes that its observer takes: at most 1.5 MiB, and 8 for each
 * channel. */
QD_API qd_code qd_observer_bytes(const qd_observation *observation, size_t *bytes, qd_error *error);
QD_API qd_observer *qd_observer_init(void *memory, const qd_observation *observation);

/* Counts the elements from `first` up to `end`, at any alignment. Slabs may come in any order, but no
 * element twice. Threads each take an observer of their own, and merge the summaries. Some elements are read
 * again, so where they may change meanwhile, the summary needs qd_summary_check. */
QD_API void qd_observe(qd_observer *observer, int64_t first, int64_t end, const void *input);

/* Ends the observer. The summary points into its memory. */
QD_API qd_summary qd_observer_finish(qd_observer *observer);

typedef enum {
    QD_RANGE_MINMAX,
    QD_RANGE_PERCENTILE,
    QD_RANGE_ENTROPY,
    QD_RANGE_MSE,
    QD_RANGE_MAGNITUDE,
    QD_RANGE_METHOD_COUNT
} qd_range_method;

QD_API qd_code qd_range_method_parse(const char *name, qd_range_method *method, qd_error *error);
QD_API const char *qd_range_method_name(qd_range_method method);

/* What to solve for. */
typedef struct {
    qd_scheme scheme; /* per-tensor, or with minmax per-axis; its own method stays QD_MINMAX */
    qd_profile profile;
    qd_range_method method;
    double percentile; /* the share to keep, in percent, for QD_RANGE_PERCENTILE and QD_RANGE_MAGNITUDE */
} qd_goal;

QD_API qd_code qd_goal_check(const qd_goal *goal, qd_error *error);

typedef struct {
    qd_params params;
    float min, max;                   /* the range that was chosen, which holds zero */
    double sqnr_db, clipped_fraction; /* predicted */
} qd_solution;

/* A summary laid out for questions. It points to the summary, and serves any number of goals. */
typedef struct qd_distribution qd_distribution;

QD_API size_t qd_distribution_bytes(const qd_summary *summary);
QD_API qd_distribution *qd_distribution_init(void *memory, const qd_summary *summary);

/* The estimated number of values above `value`. */
QD_API double qd_distribution_above(const qd_distribution *distribution, float value);

/* `scales` and `zero_points` have room for one element, or per-axis for one for each channel, and the
 * solution points to them. Fails if there is no value, or the goal's channels were not kept. */
QD_API qd_code qd_distribution_solve(const qd_distribution *distribution, const qd_goal *goal, double *scales,
                                     int64_t *zero_points, qd_solution *solution, qd_error *error);

#ifdef __cplusplus
}
#endif
#endif
