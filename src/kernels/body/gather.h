/* Spreading scales over the elements that they belong to. */
#pragma once

#include "kernels/body/vector.h"

STAGE floats permuted(const char *source, int64_t base, words lanes) {
    return permute(load(source + base * 4), lanes);
}

/* Neighbours mostly have neighbouring scales, so a load and a permutation fetch a whole vector of them; or
 * two, where the map falls. Zero points travel as the floats that have their bits. */
STAGE void gather_vector(int arrays, char *const *sources, const int32_t *map, int fall, char *const *values,
                         int64_t index) {
    const int32_t first = map[index] - fall, second = map[index + LANES - 1] - (LANES - 1);
    const words from_first = load_words(map + index) - (uint32_t)first,
                from_second = load_words(map + index) - (uint32_t)second;
    const words too_far = splat_word(-LANES);
    const mask is_near = equal(from_first & too_far, splat_word(0));
    floats gathered[2];
    if (__builtin_expect(!any_bit(from_first, too_far), 1)) {
        for (int array = 0; array < arrays; array++)
            gathered[array] = permuted(sources[array], first, from_first);
    } else if (!any_bit(bits_of(choose(is_near, splat(0), from_bits(from_second))), too_far)) {
        for (int array = 0; array < arrays; array++)
            gathered[array] = choose(is_near, permuted(sources[array], first, from_first),
                                     permuted(sources[array], second, from_second));
    } else {
        for (int64_t i = index; i < index + LANES; i++)
            for (int array = 0; array < arrays; array++)
                memcpy(values[array] + i * 4, sources[array] + (int64_t)map[i] * 4, 4);
        return;
    }
    for (int array = 0; array < arrays; array++)
        memcpy(values[array] + index * 4, &gathered[array], sizeof(floats));
}

static void gather(int arrays, char *const *sources, const int32_t *map, int fall, int64_t count,
                   char *const *values) {
    char *const from[2] = {sources[0], sources[1]}, *const to[2] = {values[0], values[1]};
    AS_CONSTANT (constant_arrays, 1, 2, arrays)
        for (int64_t index = 0; index < count; index += LANES)
            gather_vector(constant_arrays, from, map, fall < LANES / 2 ? fall : 0, to, index);
}
