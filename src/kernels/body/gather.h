/* Spreading scales over the elements that they belong to. */
#pragma once

#include "kernels/body/vector.h"

/* Neighbours mostly have neighbouring scales, so one load and a permutation fetch a whole vector of them. */
static void gather(const void *source, const int32_t *map, int fall, int64_t count, void *values) {
    const float *from = source;
    float *to = values;
    const int back = fall < LANES / 2 ? fall : 0;
    for (int64_t index = 0; index < count; index += LANES) {
        const int32_t base = map[index] - back;
        const words lanes = load_words(map + index) - (uint32_t)base;
        if (__builtin_expect(any_bit(lanes, splat_word(-LANES)), 0)) {
            for (int lane = 0; lane < LANES; lane++)
                to[index + lane] = from[map[index + lane]];
            continue;
        }
        const floats gathered = permute(load(from + base), lanes);
        memcpy(to + index, &gathered, sizeof gathered);
    }
}
