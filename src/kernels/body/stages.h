/* The stages that load and store a group of vectors. Each dtype is one branch of one stage. */
#pragma once

#include "kernels/body/vector.h"

/* Four vectors of codes narrow to one vector of bytes. */
#define VECTORS 4
#define EACH(v) _Pragma("GCC unroll 4") for (int64_t v = 0; (v) < VECTORS; (v)++)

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

/* The only NaNs that get here have no payload, so the carry cannot make one a number. */
STAGE words to_bf16(floats values) {
    const words bits = bits_of(values);
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

STAGE void store_real_group(qd_dtype dtype, const floats *values, char *output, bool bypass_cache) {
    if (dtype == QD_F32) {
        EACH (v)
            put(output + v * sizeof(words), bits_of(values[v]), bypass_cache);
    } else if (dtype == QD_F16) {
        put(output, narrow_to_f16(values[0], values[1]), bypass_cache);
        put(output + sizeof(words), narrow_to_f16(values[2], values[3]), bypass_cache);
    } else {
        put(output, narrow_to_16(to_bf16(values[0]), to_bf16(values[1])), bypass_cache);
        put(output + sizeof(words), narrow_to_16(to_bf16(values[2]), to_bf16(values[3])), bypass_cache);
    }
}

/* What storing a group as a 16-bit dtype and loading it again would give. */
STAGE void round_real_group(qd_dtype dtype, floats *values) {
    if (dtype == QD_BF16) {
        EACH (v)
            values[v] = from_bits(to_bf16(values[v]) << 16);
        return;
    }
    words stored[VECTORS / 2];
    store_real_group(QD_F16, values, (char *)stored, false);
    load_real_group(QD_F16, (const char *)stored, values);
}

/* One byte for each code of a packed group. */
STAGE words unpack(int bits, const char *input) {
    if (bits == 4) {
        const words nibbles = load_16(input), pairs = (nibbles | nibbles << 8) & 0x00ff00ff;
        return (pairs | pairs << 4) & 0x0f0f0f0f;
    }
    const words crumbs = load_8(input), pairs = crumbs | crumbs << 12;
    return (pairs | pairs << 6) & 0x03030303;
}

STAGE void load_code_group(int bits, const char *input, words *patterns) {
    if (bits == 8) {
        EACH (v)
            patterns[v] = load_8(input + v * LANES);
    } else if (bits == 16) {
        EACH (v)
            patterns[v] = load_16(input + v * LANES * 2);
    } else {
        const words bytes = unpack(bits, input);
        EACH (v)
            patterns[v] = load_8((const char *)&bytes + v * LANES);
    }
}

STAGE void store_code_group(int bits, const words *codes, char *output, bool bypass_cache) {
    if (bits == 16) {
        put(output, narrow_to_16(codes[0], codes[1]), bypass_cache);
        put(output + sizeof(words), narrow_to_16(codes[2], codes[3]), bypass_cache);
        return;
    }
    const words bytes = narrow_to_8(codes[0], codes[1], codes[2], codes[3]);
    if (bits == 8) {
        put(output, bytes, bypass_cache);
    } else if (bits == 4) {
        const words pairs = (bytes & 0x000f000f) | (bytes >> 4 & 0x00f000f0), quads = pairs | pairs >> 8;
        const words packed = narrow_to_16(quads, quads);
        memcpy(output, &packed, sizeof packed / 2);
    } else {
        const words crumbs = bytes & 0x03030303, pairs = crumbs | crumbs >> 6;
        const words quads = (pairs | pairs >> 12) & 0xff, packed = narrow_to_8(quads, quads, quads, quads);
        memcpy(output, &packed, sizeof packed / 4);
    }
}
