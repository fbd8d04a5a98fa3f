/* Counting values for a summary. Vectors find each value's counter, and a plain loop adds to it. */
#pragma once

#include "kernels/body/vector.h"

constexpr int COUNTED_AHEAD = 1024; /* bytes to prefetch by: more would push counters out of L1 */

STAGE words choose_words(mask which, words set, words clear) {
    return bits_of(choose(which, from_bits(set), from_bits(clear)));
}

STAGE words sifted(qd_sieve sieve, words ranks) {
    const words dropped = splat_word(SIGN);
    words kept = choose_words(equal(ranks, splat_word((uint32_t)sieve.mask)), dropped, ranks);
    kept = choose_words(exceeds(splat_word((uint32_t)sieve.least), ranks), dropped, kept);
    return choose_words(exceeds(ranks, splat_word((uint32_t)sieve.most)), dropped, kept);
}

STAGE words slots_of(words bits, uint32_t fine_floor, words zero_slots) {
    const words magnitude = bits & ~SIGN;
    const words fine =
        (bits >> 12 & (QD_FINE_SLOTS_OF_A_SIGN - 1)) | (bits >> 18 & QD_FINE_SLOTS_OF_A_SIGN) | QD_FINE_SLOTS;
    const words slots = choose_words(exceeds(splat_word(fine_floor), magnitude), bits >> 16, fine);
    return choose_words(equal(magnitude, splat_word(0)), zero_slots, slots);
}

/* The least rank is kept less one, which wraps a dropped value around to the top. */
typedef struct {
    words before_least, most, bits, dropped, nonfinite;
} sorted_lanes;

STAGE void sum_up(sorted_lanes lanes, qd_sorted *sorted) {
    int32_t found[5][LANES], before_least = INT32_MAX - 1, most = INT32_MIN, bits = 0, dropped = 0,
                             nonfinite = 0;
    memcpy(found, &lanes, sizeof found);
    for (int lane = 0; lane < LANES; lane++) {
        before_least = QD_MIN(before_least, found[0][lane]);
        most = QD_MAX(most, found[1][lane]);
        bits |= found[2][lane];
        dropped += found[3][lane];
        nonfinite += found[4][lane];
    }
    sorted->least = before_least + 1;
    sorted->most = most;
    sorted->bits = (uint32_t)bits;
    sorted->dropped = dropped;
    sorted->nonfinite = nonfinite;
}

/* Loads are what limits this, so each takes two slots. */
STAGE void add_lanes(const uint32_t *slots, qd_counters *counters) {
#pragma GCC unroll 8
    for (int lane = 0; lane + 1 < LANES; lane += 2) {
        uint64_t pair;
        memcpy(&pair, slots + lane, sizeof pair);
        counters->low[(uint32_t)pair]++;
        counters->low[pair >> 32]++;
    }
    if (LANES % 2)
        counters->low[*slots]++;
}

static void add_slots(const uint32_t *slots, int64_t count, qd_counters *counters) {
    for (int64_t index = 0; index < count; index += LANES)
        add_lanes(slots + index, counters);
}

STAGE void sort_as(qd_dtype dtype, bool sifts, const void *input, int64_t count, uint32_t fine_floor,
                   qd_sieve sieve, qd_sorted *sorted, qd_counters *counters) {
    const words zero_slots = lane_numbers() + QD_ZERO_SLOTS;
    sorted_lanes lanes = {.before_least = splat_word(~SIGN), .most = splat_word(SIGN)};
    for (int64_t first = 0; first < count; first += QD_MAX_LANES)
#pragma GCC unroll 4
        for (int64_t index = first; index < first + QD_MAX_LANES; index += LANES) {
            if (index == first)
                prefetch((uintptr_t)input + index * real_bytes(dtype) + COUNTED_AHEAD);
            if (counters)
                add_lanes(sorted->slots + index, counters);
            words bits = bits_of(load_reals(dtype, input, index));
            const words magnitude = bits & ~SIGN;
            words ranks = choose_words(exceeds(splat_word(0), bits), 0 - magnitude, magnitude);
            if (sifts) {
                ranks = sifted(sieve, ranks);
                memcpy(sorted->ranks + index, &ranks, sizeof ranks);
                const mask is_dropped = equal(ranks, splat_word(SIGN));
                bits = choose_words(is_dropped, splat_word(0), bits);
                lanes.dropped = increment(lanes.dropped, is_dropped);
                lanes.nonfinite = increment(lanes.nonfinite, exceeds(magnitude, splat_word(0x7f7fffff)));
            }
            lanes.before_least = signed_minimum(lanes.before_least, ranks - (uint32_t)sifts);
            lanes.most = signed_maximum(lanes.most, ranks);
            lanes.bits |= bits;
            const words slots = slots_of(bits, fine_floor, zero_slots);
            memcpy(sorted->slots + index, &slots, sizeof slots);
        }
    lanes.before_least -= (uint32_t)!sifts; /* with nothing dropped, once is enough */
    sum_up(lanes, sorted);
}

static void sort_values(qd_dtype dtype, const void *input, int64_t count, uint32_t fine_floor,
                        const qd_sieve *sieve, qd_sorted *sorted, qd_counters *counters) {
    AS_CONSTANT (real, QD_F32, QD_BF16, dtype)
        AS_CONSTANT (sifts, false, true, sieve != nullptr)
            AS_CONSTANT (counts, false, true, counters != nullptr)
                sort_as(real, sifts, input, count, fine_floor, sifts ? *sieve : (qd_sieve){}, sorted,
                        counts ? counters : nullptr);
}

static void raise_channels(const int32_t *ranks, int64_t count, bool one_each, int32_t *restrict least,
                           int32_t *restrict most) {
    AS_CONSTANT (step, 0, 1, one_each)
        for (int64_t index = 0; index < count; index++) {
            const int32_t rank = ranks[index];
            least[index * step] = QD_MIN(least[index * step], rank == QD_DROPPED ? INT32_MAX : rank);
            most[index * step] = QD_MAX(most[index * step], rank);
        }
}
