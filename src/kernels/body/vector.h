/* What follows from the primitives, for every body to use. */
#pragma once

#include "base/fail.h"
#include "kernels/kernels.h"
#include "kernels/small_float.h"

/* Inlined so that vectors stay in registers, and so that a constant argument removes a branch. */
#define STAGE [[gnu::always_inline]] static inline

/* Runs a statement with `name` equal to `value`, which lies from `first` to `last`. The compiler makes a copy
 * of the statement for each of those, with the name a constant in it. */
#define AS_CONSTANT(name, first, last, value) \
    _Pragma("GCC unroll 8") for (int(name) = (first); (name) <= (last); (name)++) if ((name) == (int)(value))

#define SIGN 0x80000000U

constexpr int CACHE_LINE = 64;

STAGE floats splat(float value) { return value - (floats){}; }
STAGE words splat_word(uint32_t value) { return value + (words){}; }

STAGE floats load(const void *data) {
    floats values;
    memcpy(&values, data, sizeof values);
    return values;
}

STAGE words load_words(const void *data) {
    words values;
    memcpy(&values, data, sizeof values);
    return values;
}

STAGE words lane_numbers() {
    static const uint32_t numbers[QD_MAX_LANES] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load_words(numbers);
}

STAGE void store(void *data, floats values) { memcpy(data, &values, sizeof values); }
STAGE words bits_of(floats values) { return load_words(&values); }
STAGE floats from_bits(words bits) { return load(&bits); }
STAGE floats with_sign_of(floats source, floats magnitude) {
    return from_bits(bits_of(magnitude) | (bits_of(source) & SIGN));
}
STAGE floats without_nan(floats values) { return choose(either_is_nan(values, values), splat(0), values); }

/* Of an f32, f16 or bf16. */
STAGE int real_bytes(qd_dtype dtype) { return dtype == QD_F32 ? 4 : 2; }

STAGE floats load_reals(qd_dtype dtype, const char *data, int64_t index) {
    if (dtype == QD_F32)
        return load(data + index * 4);
    return dtype == QD_F16 ? load_f16(data + index * 2) : load_bf16(data + index * 2);
}

STAGE void prefetch(uintptr_t address) {
    __builtin_prefetch((const void *)address); /* NOLINT(performance-no-int-to-ptr) */
}

/* Goes with reading `bytes`. */
STAGE void fetch_beside(qd_fetch *fetch, int bytes) {
    for (int line = 0; line < bytes; line += CACHE_LINE)
        prefetch(fetch->next + line);
    fetch->next += bytes * fetch->pace / QD_FULL_PACE;
}
