/* Spreading scales over the elements that they belong to. */
#pragma once

#include "kernels/body/vector.h"

STAGE floats permuted(const char *source, int64_t base, words lanes) {
    return permute(load(source + base * 4), lanes);
}

/* A map that never falls keeps a vector's scales within one load. */
STAGE void gather_rising(int arrays, char *const *sources, const int32_t *map, char *const *values,
                         int64_t index) {
    const int32_t first = map[index];
    const words lanes = load_words(map + index) - (uint32_t)first;
    for (int array = 0; array < arrays; array++) {
        const floats gathered = permuted(sources[array], first, lanes);
        memcpy(values[array] + index * 4, &gathered, sizeof gathered);
    }
}

/* Two loads cover a short fall, or both sides of a long one. Only a map with falls of both kinds can need
 * more. */
STAGE void gather_falling(int arrays, char *const *sources, const int32_t *map, int fall, char *const *values,
                          int64_t index) {
    const int32_t first = fall <= LANES ? map[index] - fall : map[index],
                  second = fall <= LANES ? first + LANES : map[index + LANES - 1] - (LANES - 1);
    const words from_first = load_words(map + index) - (uint32_t)first,
                from_second = load_words(map + index) - (uint32_t)second;
    const words too_far = splat_word(-LANES);
    const mask is_near = equal(from_first & too_far, splat_word(0));
    if (fall > LANES && any_bit(bits_of(choose(is_near, splat(0), from_bits(from_second))), too_far)) {
        for (int64_t i = index; i < index + LANES; i++)
            for (int array = 0; array < arrays; array++)
                memcpy(values[array] + i * 4, sources[array] + (int64_t)map[i] * 4, 4);
        return;
    }
    for (int array = 0; array < arrays; array++) {
        const floats gathered = choose(is_near, permuted(sources[array], first, from_first),
                                       permuted(sources[array], second, from_second));
        memcpy(values[array] + index * 4, &gathered, sizeof gathered);
    }
}

/* Zero points travel as the floats that have their bits. The second vector overlaps the first, so that all
 * the later stores are aligned. */
static void gather(int arrays, char *const *sources, const int32_t *map, int fall, int64_t count,
                   char *const *values) {
    char *const from[2] = {sources[0], sources[1]}, *const to[2] = {values[0], values[1]};
    const int64_t aligned = LANES - (int64_t)((uintptr_t)to[0] / 4 % LANES);
    AS_CONSTANT (constant_arrays, 1, 2, arrays)
        for (int64_t index = 0, next = aligned; index < count; index = next, next += LANES) {
            if (fall == 0)
                gather_rising(constant_arrays, from, map, to, index);
            else
                gather_falling(constant_arrays, from, map, fall, to, index);
        }
}
