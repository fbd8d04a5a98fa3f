/* A random job with its input, and what the oracle makes of it. */
#pragma once

#include "library/oracle/oracle.h"
#include "library/oracle/trial.h"

typedef struct {
    uint64_t random;
    qd_job job;
    qd_params params; /* given, or expected of the scheme */
    qd_scheme scheme;
    oracle_rules rules;
    qd_shape blocks;
    int64_t count;
    int32_t *owners; /* the index of each element's scale */
    double *scales, *zero_points, *values;
    char *input;

    qd_dtype output_dtype;
    char *output;
    qd_tally tally;
    int64_t first_bad; /* the index that the error must name, or -1 */

    void *allocations[16];
    int allocated;
} sample;

void sample_init(sample *s, uint64_t seed, trial_size size);
void sample_close(sample *s);

/* Works out the output and the tally again, from the scales and zero points. */
void sample_expect_output(sample *s);

/* From 0 up to `limit`. */
int64_t sample_below(sample *s, int64_t limit);

/* Zeroed, at a random alignment, and ending where a sanitizer sees it. It lasts as long as the sample. */
void *sample_array(sample *s, qd_dtype dtype, int64_t count);
