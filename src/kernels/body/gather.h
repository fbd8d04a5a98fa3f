/* Spreading scales over the elements that they belong to. Zero points travel as the floats that have their
 * bits. */
#pragma once

#include "kernels/body/vector.h"

STAGE floats permuted(const char *source, int64_t base, words lanes) {
    return permute(load(source + base * 4), lanes);
}

/* The ways that a map may go within a vector. */
typedef enum {
    RISES,
    FALLS_A_LITTLE,
    COUNTS_ROWS, /* it rises at every step, but for one long fall */
    FALLS_FAR
} course;

/* Volatile, so that the same entry is read again for splat_word, which is far quicker than from a register.
 */
STAGE int64_t as_index(const volatile int32_t *entry) { return *entry; }

/* A map that never falls keeps a vector's scales within one load. */
STAGE void gather_rising(const qd_spread *job, int64_t index) {
    const int64_t first = as_index(job->map + index);
    const words lanes = load_words(job->map + index) - (uint32_t)job->map[index];
    for (int array = 0; array < job->arrays; array++)
        store(job->values[array] + index * 4, permuted(job->sources[array], first, lanes));
}

STAGE void gather_rows(const qd_spread *job, int64_t index) {
    const int32_t *map = job->map + index;
    const int64_t first = as_index(map), second = map[LANES - 1] - (LANES - 1L);
    const mask is_first = equal(load_words(map) - lane_numbers(), splat_word(map[0]));
    for (int array = 0; array < job->arrays; array++)
        store(job->values[array] + index * 4, choose(is_first, load(job->sources[array] + first * 4),
                                                     load(job->sources[array] + second * 4)));
}

/* Two loads cover a short fall, or both sides of a long one. Only a map with falls of both kinds can need
 * more. */
STAGE void gather_falling(const qd_spread *job, bool is_short, int64_t index) {
    const int32_t *map = job->map + index;
    const int64_t first = as_index(map) - (is_short ? LANES : 0),
                  second = is_short ? first + LANES : as_index(map + LANES - 1) - (LANES - 1);
    const words from_first = load_words(map) - (uint32_t)map[0];
    const words from_second =
        is_short ? from_first : load_words(map) - (uint32_t)map[LANES - 1] + (LANES - 1);
    const words too_far = splat_word(-LANES);
    const mask is_first =
        is_short ? exceeds(splat_word(0), from_first) : equal(from_first & too_far, splat_word(0));
    if (!is_short && any_bit(bits_of(choose(is_first, splat(0), from_bits(from_second))), too_far)) {
        for (int64_t i = 0; i < LANES; i++)
            for (int array = 0; array < job->arrays; array++)
                memcpy(job->values[array] + (index + i) * 4, job->sources[array] + (int64_t)map[i] * 4, 4);
        return;
    }
    for (int array = 0; array < job->arrays; array++)
        store(job->values[array] + index * 4,
              choose(is_first, permuted(job->sources[array], first, from_first),
                     permuted(job->sources[array], second, from_second)));
}

/* What repeats is copied from the first time round, each vector of which serves every `cycle` elements. */
STAGE void copy_repeats(const qd_spread *job, int64_t done) {
    const int64_t period = job->period, step = LANES % period;
    const int64_t cycle = qd_multiple_of_both(period, LANES), end = QD_MIN(done + cycle, job->count);
    for (int64_t phase = done % period; done < end; done += LANES) {
        floats values[2];
        for (int array = 0; array < job->arrays; array++)
            values[array] = load(job->values[array] + phase * 4);
        for (int64_t index = done; index < job->count; index += cycle)
            for (int array = 0; array < job->arrays; array++)
                store(job->values[array] + index * 4, values[array]);
        phase += phase + step < period ? step : step - period;
    }
}

/* The second vector overlaps the first, so that all the later stores are aligned. */
STAGE void gather_all(const qd_spread *job) {
    const course taken = job->row >= LANES   ? COUNTS_ROWS
                         : job->fall > LANES ? FALLS_FAR
                         : job->fall > 0     ? FALLS_A_LITTLE
                                             : RISES;
    const int64_t mapped = job->period ? QD_MIN(job->count, job->period + LANES) : job->count;
    int64_t index = 0, next = LANES - (int64_t)((uintptr_t)job->values[0] / 4 % LANES);
    AS_CONSTANT (way, RISES, FALLS_FAR, taken)
        for (; index < mapped; index = next, next += LANES) {
            if (way == RISES)
                gather_rising(job, index);
            else if (way == COUNTS_ROWS)
                gather_rows(job, index);
            else
                gather_falling(job, way == FALLS_A_LITTLE, index);
        }
    if (index < job->count)
        copy_repeats(job, index);
}

static void gather(const qd_spread *asked) {
    qd_spread job = *asked;
    AS_CONSTANT (arrays, 1, 2, asked->arrays) {
        job.arrays = arrays;
        gather_all(&job);
    }
}
