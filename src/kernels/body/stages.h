/* The stages that load and store a group of vectors. Each dtype is one branch of one stage. */
#pragma once

#include "kernels/body/vector.h"

/* Four vectors of codes narrow to one vector of bytes. */
#define VECTORS 4
#define EACH(v) _Pragma("GCC unroll 4") for (int64_t v = 0; (v) < VECTORS; (v)++)

constexpr int GROUP = VECTORS * LANES;

STAGE void put(char *data, words value, bool bypass_cache) {
    if (bypass_cache)
        store_past_cache(data, value);
    else
        memcpy(data, &value, sizeof value);
}

STAGE void load_real_group(qd_dtype dtype, const char *input, floats *values) {
    if (dtype == QD_F32)
        EACH (v)
            values[v] = load_reals(QD_F32, input, v * LANES);
    else if (dtype == QD_F16)
        EACH (v)
            values[v] = load_reals(QD_F16, input, v * LANES);
    else
        EACH (v)
            values[v] = load_reals(QD_BF16, input, v * LANES);
}

/* In the high halves. The only NaNs that get here have no payload, so the carry cannot make one a number. */
STAGE words to_bf16(floats values) {
    const words bits = bits_of(values);
    return bits + 0x7fff + (bits >> 16 & 1);
}

STAGE void store_real_group(qd_dtype dtype, const floats *values, char *output, bool bypass_cache) {
    if (dtype == QD_F32) {
        EACH (v)
            put(output + v * sizeof(words), bits_of(values[v]), bypass_cache);
    } else if (dtype == QD_F16) {
        put(output, narrow_to_f16(values[0], values[1]), bypass_cache);
        put(output + sizeof(words), narrow_to_f16(values[2], values[3]), bypass_cache);
    } else {
        put(output, high_halves(to_bf16(values[0]), to_bf16(values[1])), bypass_cache);
        put(output + sizeof(words), high_halves(to_bf16(values[2]), to_bf16(values[3])), bypass_cache);
    }
}

/* What storing a group as a 16-bit dtype and loading it again would give. */
STAGE void round_real_group(qd_dtype dtype, floats *values) {
    if (dtype == QD_BF16) {
        EACH (v)
            values[v] = from_bits(to_bf16(values[v]) & 0xffff0000);
        return;
    }
    words stored[VECTORS / 2];
    store_real_group(QD_F16, values, (char *)stored, false);
    load_real_group(QD_F16, (const char *)stored, values);
}

STAGE words load_codes(int bits, bool is_signed, const char *input, int64_t v) {
    if (bits == 8)
        return is_signed ? load_i8(input + v * LANES) : load_u8(input + v * LANES);
    if (bits == 16)
        return is_signed ? load_i16(input + v * LANES * 2) : load_u16(input + v * LANES * 2);
    const words on_top = load_packed(bits, (const uint8_t *)input, (int)v);
    return is_signed ? shift_in_sign(on_top, 32 - bits) : on_top >> (32 - bits);
}

STAGE void load_code_group(int bits, bool is_signed, const char *input, words *codes) {
    if (is_signed)
        EACH (v)
            codes[v] = load_codes(bits, true, input, v);
    else
        EACH (v)
            codes[v] = load_codes(bits, false, input, v);
}

/* The low 8 or 16 bits of each lane. */
STAGE void store_code_group(int bits, const words *codes, char *output, bool bypass_cache) {
    if (bits == 16) {
        put(output, low_halves(codes[0], codes[1]), bypass_cache);
        put(output + sizeof(words), low_halves(codes[2], codes[3]), bypass_cache);
    } else {
        put(output,
            to_bytes(saturate(16, codes[0] & 0xff, codes[1] & 0xff),
                     saturate(16, codes[2] & 0xff, codes[3] & 0xff)),
            bypass_cache);
    }
}
