/* The state of the search for the scales and zero points of least squared error. It runs on QD_COLUMNS
 * columns of values side by side, and no column affects another, so a vector's width changes no bit. */
#pragma once

#include <quantd/types.h>

constexpr int QD_COLUMNS = 16;
constexpr int QD_ROW_GROUP = 4;   /* kernels take a multiple of this many rows; rows of zeros change no sum */
constexpr int QD_MOST_TRIALS = 5; /* the points of the grid */

typedef struct {
    alignas(64) float scales[QD_COLUMNS];
    float zero_points[QD_COLUMNS];
} qd_trial;

/* A trial's sums. With q the code less the zero point, and d the value over the scale less q, they are those
 * of d d, d q and q q: enough to find the best scale for the trial's codes, and the error that it leaves. */
enum {
    QD_MISSES,
    QD_PRODUCTS,
    QD_STEPS,
    QD_SUMS_OF_A_TRIAL
};

typedef float qd_sums[QD_COLUMNS];

/* Round 0 tries a grid of scales. Each later round tries the best one's neighbours, twice as near as the
 * last. */
typedef struct {
    bool symmetric;
    qd_dtype scale_dtype;
    float min, max; /* of the codes */
    int rounds;
    float least,
        ratio;  /* the grid's first point, as a share of minmax's scale, and each point over the last */
    float lean; /* 0 clips both ends of a range by as much, and 1 clips the further end first */
} qd_schedule;

typedef struct {
    qd_trial minmax, best, trials[QD_MOST_TRIALS];
    float below[QD_COLUMNS], above[QD_COLUMNS]; /* how far the values reach */
    float errors[QD_COLUMNS];                   /* of `best`, in minmax's steps, squared */
    int count;                                  /* of trials */
} qd_search;

/* Scales and zero points as they will be stored, and the factor that brings each column's misses near to 1.
 */
typedef struct {
    double scales[QD_COLUMNS], zero_points[QD_COLUMNS], weights[QD_COLUMNS];
} qd_candidate;
