/* Random jobs, run by the library and by the oracle. It needs no test framework, so that a cross build runs
 * it. */
#pragma once

#include <quantd/quantize.h>

typedef enum {
    TRIAL_SMALL,
    TRIAL_MEDIUM, /* several tiles, regions and windows of scales */
    TRIAL_GROUPS, /* weights in short blocks, whose scales are computed */
    TRIAL_ROWS,   /* long enough to be read as streams, and often sharing their scales */
    TRIAL_LARGE   /* several parts */
} trial_size;

/* Runs the job that `seed` stands for under every instruction set that the processor has. Prints the job and
 * the first difference, if there is one, and then returns false. */
bool trial_agrees(uint64_t seed, trial_size size);

/* Runs parts on `threads` threads of its own, the last part first. */
qd_executor trial_executor(int threads);
