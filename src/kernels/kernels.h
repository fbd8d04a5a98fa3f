/* The table of kernels. Each file of isa/ defines a few vector primitives and then includes body/, which
 * makes that instruction set's table from them. All tables give the same bits. Kernels check nothing and know
 * no layout: src/quant hands them contiguous elements, at any alignment. */
#pragma once

#include "kernels/search.h"

#include "kernels/count.h"

#include <quantd/quantize.h>

constexpr int QD_MAX_LANES = 16;     /* of a vector; every scratch array has this much to spare at its end */
constexpr int QD_GROUP = 64;         /* a tile holds a multiple of this many elements */
constexpr int QD_SHARED_BY_ALL = 62; /* as a tile's shift */
constexpr int QD_AHEAD = 16384;      /* bytes to prefetch by, so that memory is never idle */
constexpr int QD_BAD_INPUT = -1;
constexpr int QD_FULL_PACE = 16;
constexpr int QD_FETCHED_PER_SCALE = 16; /* bytes, while a scale is solved */

constexpr int QD_CACHED_BYTES = 256 << 10; /* that stay in L2 from one pass to the next */

/* A core reads memory up to 1.5 times as fast from several places in turn, since the processor's own
 * prefetcher runs ahead in each. Prefetching by much then gets in its way. */
constexpr int QD_STREAMS = 4;
constexpr int QD_TURN = 256;       /* elements, which fill a line even as 2-bit codes */
constexpr int QD_JUST_AHEAD = 512; /* bytes */

static inline int64_t qd_multiple_of_both(int64_t number, int64_t power_of_two) {
    return number * (power_of_two >> __builtin_ctzll((uint64_t)(number | power_of_two)));
}

/* What a kernel prefetches while it works. Memory is busy only while something asks for it, so passes over
 * the same elements share out the fetching of the next ones. */
typedef struct {
    uintptr_t next; /* may lie past the end of the data, where C allows no pointer */
    int pace;       /* bytes to fetch for each QD_FULL_PACE that are read */
} qd_fetch;

static inline qd_fetch qd_fetch_ahead(const void *input, int64_t bytes) {
    return (qd_fetch){(uintptr_t)input + (uintptr_t)bytes, QD_FULL_PACE};
}

/* What is the same for a whole tensor. */
typedef struct {
    qd_dtype real, codes;
    int code_bits;
    bool has_signed_codes, has_float_codes;
    qd_profile profile;
    bool nan_is_zero;
    bool checks_codes; /* dequantize refuses codes outside the bounds */
    double min, max;
} qd_arithmetic;

/* Element i has the scale and zero point at (offset + i) >> shift. Either the shift is 0, or no aligned run
 * of QD_MAX_LANES elements has two scales. */
typedef struct {
    const void *input;
    void *output;
    int64_t count;
    const void *scales, *zero_points; /* as `read` gives them; null zero points are zeros */
    int shift;
    int64_t offset;
    qd_fetch fetch;
    bool bypass_cache; /* the output is large, and aligned to 16 bytes */
    /* Where qd_takes_streams, further runs of `count` elements may be taken in turns with the first. Each
     * lies `stride` elements after the last, and has the scales of `scale_stride` elements after it. */
    int more_runs;
    int64_t stride, scale_stride;
} qd_tile;

/* Whether quantizing is quick enough to gain by reading several streams. */
static inline bool qd_takes_streams(const qd_arithmetic *how) {
    return how->real == QD_F32 && !how->has_float_codes && how->code_bits <= 8;
}

/* `count` elements from `column` on, in each of `rows` rows that lie `width` apart. Blocks start at multiples
 * of `block` within a row. If there is one row and blocks are longer than 1, it may run on into the next. */
typedef struct {
    qd_dtype dtype;
    int bytes; /* of an element */
    bool symmetric, nan_is_zero;
    const void *input, *limit; /* all memory between the two may be read */
    int64_t rows, width, column, count, block;
    qd_fetch fetch; /* beside the first row; the others follow `width` apart */
} qd_span;

/* For each block, how far its values reach below and above zero, in the kernels' precision. A symmetric span
 * raises only `above`, by magnitude. A NaN outranks all numbers. */
typedef struct {
    void *below, *above;
} qd_reach;

/* values[a][i] = sources[a][map[i]], for 1 or 2 arrays. 2 * QD_MAX_LANES entries around those may be read
 * too. */
typedef struct {
    int arrays;
    const char *sources[2];
    char *values[2];
    const int32_t *map;
    int fall;    /* the map rises by 0 or 1, or falls, but never to more than this below an earlier entry */
    int64_t row; /* the length of rows within which it rises by 1, or 0; it may start inside one */
    int64_t period; /* that the map repeats with, or 0 */
    int64_t count;
} qd_spread;

/* How a reach becomes a scale and a zero point. */
typedef struct {
    qd_profile profile;
    bool is_double, symmetric;
    qd_storage storage;
    qd_dtype scale_dtype;
} qd_range_rule;

/* QD_STREAMS runs of `count` blocks, which start `stride` blocks apart. Both are multiples of QD_MAX_LANES.
 */
typedef struct {
    const void *input;
    void *codes, *scales, *zero_points;
    int64_t block, count, stride;
    bool has_zero_points; /* other than 0 */
    bool bypass_cache;    /* as for a tile */
    int64_t clipped;      /* is added to */
} qd_block_runs;

/* The kernels that exist in f32, for codes of up to 16 bits, and again in f64, for everything else. */
typedef struct {
    int bytes;

    /* For each qd_direction. Returns how many were clipped, or QD_BAD_INPUT for a NaN or a stray code. */
    int64_t (*apply[3])(const qd_arithmetic *arithmetic, const qd_tile *tile);

    /* Adds up the squares of a tile's input, and of its distance from the fake-quantized output. */
    void (*measure)(const qd_arithmetic *arithmetic, const qd_tile *tile, qd_tally *tally);
    void (*raise_reach)(const qd_span *span, qd_reach reach);

    /* Convert scales, and zero points, from `first` on: to float and int32_t, or both to double. */
    void (*read[2])(qd_dtype dtype, const void *data, int64_t first, int64_t count, void *values);

    void (*gather)(const qd_spread *job);

    /* Copies a span's rows to places `stride` apart, with NaNs as 0. Up to QD_MAX_LANES - 1 places after each
     * row may be overwritten too. */
    void (*read_rows)(const qd_span *span, void *values, int64_t stride);

    /* Turns QD_COLUMNS blocks that lie `stride` apart into columns. May round `rows` up to QD_MAX_LANES. */
    void (*transpose)(const void *blocks, int64_t stride, int64_t rows, void *columns);

    /* Each column's squared error, weighted: once dequantized to this precision, and once to the real dtype.
     */
    void (*judge)(const qd_arithmetic *arithmetic, const qd_candidate *candidate, const void *columns,
                  int64_t rows, qd_sums *sums);
} qd_precision;

typedef struct {
    const char *name;
    qd_precision f32, f64;

    /* From any dtype. Only integers past 2^53 are rounded. */
    void (*read_doubles)(qd_dtype dtype, const void *data, int64_t first, int64_t count, void *doubles);

    /* Floats are rounded once; an integer dtype must hold the values. Packed elements start a byte. */
    void (*write_doubles)(qd_dtype dtype, void *data, int64_t first, int64_t count, const double *values);

    /* From an integer dtype. A u64 keeps its bits. */
    void (*read_integers)(qd_dtype dtype, const void *data, int64_t first, int64_t count, int64_t *values);

    /* The first of `count` integers of `bits` bits that is not one of min, min + 1, ... min + span, wrapping
     * around; or else `count`. */
    int64_t (*find_outside)(int bits, const void *data, int64_t count, uint64_t min, uint64_t span);

    /* The scales still want rounding to their dtype. Returns false if a reach is not finite. */
    bool (*solve)(const qd_range_rule *rule, const double *below, const double *above, int64_t count,
                  double *scales, double *zero_points);

    /* The same from a reach in f32, to scales of up to 32 bits and zero points of up to 16. It goes a few
     * vectors at a time, stops where a range is extreme, and returns how many it solved. It prefetches from
     * `fetched` on, unless that is 0. */
    int64_t (*solve_usual)(const qd_range_rule *rule, qd_reach reach, int64_t count, void *scales,
                           void *zero_points, uintptr_t fetched);

    /* solve_usual and then quantize, to integer codes of up to 8 bits, on blocks of 32, 64 or 128. Returns
     * how many blocks of each run it took. */
    int64_t (*quantize_blocks)(const qd_arithmetic *arithmetic, const qd_range_rule *rule,
                               qd_block_runs *runs);

    /* The three steps of a round of the search. `sums` has QD_SUMS_OF_A_TRIAL entries for each trial. */
    void (*propose)(const qd_schedule *schedule, int round, qd_search *search);
    void (*try_all)(const qd_arithmetic *arithmetic, const qd_search *search, const float *columns,
                    int64_t rows, qd_sums *sums);
    void (*keep_best)(const qd_schedule *schedule, qd_search *search, qd_sums *sums);

    /* Orders the stores that bypassed the cache before all later ones. */
    void (*fence)();

    qd_counting counting;
} qd_kernels;

extern const qd_kernels qd_scalar_kernels, qd_avx2_kernels, qd_avx512_kernels, qd_neon_kernels;

const qd_kernels *qd_kernels_in_use();
