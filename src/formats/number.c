/* Reading is Eisel and Lemire's method, and writing is Giulietti's Schubfach. They share one table. */
#include "formats/number.h"

#include <float.h>
#include <math.h>
#include <stdckdint.h>
#include <stdlib.h>
#include <string.h>

typedef unsigned __int128 uint128;

constexpr int LOWEST_POWER = -326;
constexpr int HIGHEST_POWER = 324;
constexpr int LIMBS = 16;            /* hold 5^324, and 2^1023 / 5^326 to more than 128 bits */
constexpr int EXACT_DIGITS = 19;     /* fit in 64 bits */
constexpr int DECIDING_DIGITS = 780; /* no double, and no tie between two, has more */

/* The leading 128 bits of each power of ten, rounded down. */
static uint128 powers[HIGHEST_POWER - LOWEST_POWER + 1];

static uint128 leading_bits(const uint64_t *limbs) {
    int top = LIMBS - 1;
    while (!limbs[top])
        top--;
    const int shift = __builtin_clzll(limbs[top]);
    return ((uint128)limbs[top] << 64 | limbs[top - 1]) << shift | (uint128)limbs[top - 2] >> (64 - shift);
}

[[gnu::constructor]] static void fill_powers() {
    uint64_t rising[LIMBS] = {[2] = 1}, falling[LIMBS] = {[LIMBS - 1] = (uint64_t)1 << 63};
    for (int power = 0; power <= HIGHEST_POWER; power++) {
        powers[power - LOWEST_POWER] = leading_bits(rising);
        uint128 carry = 0;
        for (int limb = 0; limb < LIMBS; limb++, carry >>= 64)
            rising[limb] = (uint64_t)(carry += (uint128)rising[limb] * 5);
    }
    for (int power = -1; power >= LOWEST_POWER; power--) {
        uint128 rest = 0;
        for (int limb = LIMBS - 1; limb >= 0; limb--, rest %= 5)
            falling[limb] = (uint64_t)((rest = rest << 64 | falling[limb]) / 5);
        powers[power - LOWEST_POWER] = leading_bits(falling);
    }
}

static int floor_log2_of_ten_to(int power) {
    return power * 1741647 >> 19;
}

/* A number's text as digits * 10^exponent. */
typedef struct {
    bool negative;
    bool is_long; /* `digits` has overflowed */
    uint64_t digits;
    int64_t exponent;
    const char *first, *last; /* the digits' text, from the first that is not 0 */
} decimal;

static inline bool is_digit(const char *at, const char *end) {
    return at < end && (unsigned char)(*at - '0') < 10;
}

static inline const char *scan_digits(const char *at, const char *end, uint64_t *digits) {
    for (; is_digit(at, end); at++)
        *digits = *digits * 10 + (uint64_t)(*at - '0');
    return at;
}

/* Fractions are long, so they go eight digits at a time. */
static inline const char *scan_fraction(const char *at, const char *end, uint64_t *digits) {
    static const uint32_t tens[] = {1, 10, 100, 1000, 10000, 100000, 1000000, 10000000, 100000000};
    while (end - at >= 8) {
        uint64_t word;
        memcpy(&word, at, 8);
        word ^= 0x3030303030303030;
        const uint64_t others = (word | (word + 0x7676767676767676)) & 0x8080808080808080;
        const int count = others ? __builtin_ctzll(others) / 8 : 8;
        word = word << (32 - 4 * count) << (32 - 4 * count);
        word = (word * 10 + (word >> 8)) & 0x00ff00ff00ff00ff;
        word = (word * 100 + (word >> 16)) & 0x0000ffff0000ffff;
        *digits = *digits * tens[count] + (uint32_t)(word * 10000 + (word >> 32));
        if (others)
            return at + count;
        at += 8;
    }
    return scan_digits(at, end, digits);
}

static const char *scan_exponent(const char *at, const char *end, int64_t *exponent) {
    const bool negative = at < end && *at == '-';
    at += negative || (at < end && *at == '+');
    if (!is_digit(at, end))
        return nullptr;
    int64_t size = 0;
    for (; is_digit(at, end); at++)
        size = size < (int64_t)1 << 40 ? size * 10 + (*at - '0') : size;
    *exponent += negative ? -size : size;
    return at;
}

[[gnu::always_inline]] static inline const char *scan(const char *at, const char *end, decimal *number) {
    *number = (decimal){.negative = at < end && *at == '-'};
    const char *first = at + number->negative;
    at = scan_digits(first, end, &number->digits);
    if (at == first || (at > first + 1 && *first == '0'))
        return nullptr;
    if (at < end && *at == '.') {
        const char *fraction = at + 1;
        at = scan_fraction(fraction, end, &number->digits);
        if (at == fraction)
            return nullptr;
        number->exponent = fraction - at;
    }
    if (at - first > EXACT_DIGITS + 1)
        while (first < at && (*first == '0' || *first == '.'))
            first++;
    /* The point counts as no digit while it lies after `first`. */
    number->is_long = at - first - (number->exponent && at + number->exponent > first) > EXACT_DIGITS;
    number->first = first;
    number->last = at;
    return at < end && (*at | 0x20) == 'e' ? scan_exponent(at + 1, end, &number->exponent) : at;
}

/* False where 128 bits cannot tell: near a tie, and outside the normal doubles. */
static inline bool round_quickly(uint64_t digits, int64_t exponent, uint64_t *bits) {
    if (exponent < LOWEST_POWER || exponent > HIGHEST_POWER)
        return false;
    const int zeros = __builtin_clzll(digits);
    const uint128 power = powers[exponent - LOWEST_POWER], scaled = digits << zeros;
    const uint64_t product =
        (uint64_t)((scaled * (uint64_t)(power >> 64) + (scaled * (uint64_t)power >> 64)) >> 64);
    const int top = (int)(product >> 63), spare = 10 + top;
    const uint64_t half = (uint64_t)1 << (spare - 1), rest = product & (2 * half - 1);
    const int biased = floor_log2_of_ten_to((int)exponent) + 63 + top - zeros + 1023;
    if (half - rest <= 1 || biased < 1 || biased > 2046)
        return false;
    *bits = ((uint64_t)(biased - 1) << 52) + (product >> spare) + (rest > half);
    return true;
}

/* strtod wants a NUL. Digits past those that can decide only say that there is more. */
[[gnu::noinline]] static uint64_t round_slowly(const char *first, const char *last, int64_t exponent) {
    char text[DECIDING_DIGITS + QD_NUMBER_ROOM] = "0";
    size_t length = 1;
    for (const char *at = first; at < last; at++) {
        if (*at == '.')
            continue;
        if (length < DECIDING_DIGITS) {
            text[length++] = *at;
        } else {
            exponent++;
            if (*at != '0')
                text[length - 1] = '1';
        }
    }
    text[length++] = 'e';
    *qd_integer_write(text + length, exponent) = '\0';
    const double value = strtod(text, nullptr);
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

const char *qd_double_read(const char *text, const char *end, double *value) {
    decimal number;
    const char *stop = scan(text, end, &number);
    if (!stop)
        return nullptr;
    uint64_t bits = 0;
    if (number.is_long || (number.digits && !round_quickly(number.digits, number.exponent, &bits)))
        bits = round_slowly(number.first, number.last, number.exponent);
    bits |= (uint64_t)number.negative << 63;
    memcpy(value, &bits, sizeof bits);
    return stop;
}

/* Takes a long number's digits again, without its trailing zeros. */
static bool shorten(decimal *number) {
    for (; number->last[-1] == '0' || number->last[-1] == '.'; number->last--)
        number->exponent += number->last[-1] == '0';
    number->digits = 0;
    int count = 0;
    for (const char *at = number->first; at < number->last; at++)
        if (*at != '.' && count++ < EXACT_DIGITS)
            number->digits = number->digits * 10 + (uint64_t)(*at - '0');
    return count <= EXACT_DIGITS;
}

const char *qd_integer_read(const char *text, const char *end, int64_t *value) {
    decimal number;
    const char *stop = scan(text, end, &number);
    if (!stop || (number.is_long && !shorten(&number)))
        return nullptr;
    uint64_t size = number.digits;
    for (; size && number.exponent < 0; number.exponent++, size /= 10)
        if (size % 10)
            return nullptr;
    for (; size && number.exponent > 0; number.exponent--)
        if (ckd_mul(&size, size, 10))
            return nullptr;
    if (size > (uint64_t)INT64_MAX + number.negative)
        return nullptr;
    *value = (int64_t)(number.negative ? 0 - size : size);
    return stop;
}

/* The eight digits of a number below 10^8, one in each byte, the first in the lowest. */
static inline uint64_t eight_digits(uint64_t number) {
    const uint64_t fours = number / 10000 | number % 10000 << 32;
    const uint64_t hundreds = (fours * 10486 >> 20) & 0x0000007f0000007f;
    const uint64_t twos = hundreds | (fours - 100 * hundreds) << 16;
    const uint64_t tens = (twos * 103 >> 10) & 0x000f000f000f000f;
    return tens | (twos - 10 * tens) << 8;
}

static inline char *put_digits(char *text, uint64_t digits, int skipped) {
    const uint64_t characters = (digits | 0x3030303030303030) >> 8 * skipped;
    memcpy(text, &characters, 8);
    return text + 8 - skipped;
}

static char *write_unsigned(char *text, uint64_t number) {
    const uint64_t digits = eight_digits(number % 100000000);
    if (number >= 100000000)
        return put_digits(write_unsigned(text, number / 100000000), digits, 0);
    return put_digits(text, digits, __builtin_ctzll(digits | (uint64_t)1 << 56) / 8);
}

char *qd_integer_write(char *text, int64_t value) {
    *text = '-';
    return write_unsigned(text + (value < 0), value < 0 ? 0 - (uint64_t)value : (uint64_t)value);
}

/* The top of a product, with its lowest bit set if anything was cut off. */
static inline uint64_t multiply_to_odd(uint128 power, uint64_t factor) {
    const uint128 product = (power >> 64) * factor + ((uint128)(uint64_t)power * factor >> 64);
    return (uint64_t)(product >> 64) | ((uint64_t)product > 1);
}

/* The shortest digits * 10^exponent that rounds to significand * 2^binary, and of those the nearest. */
static inline uint64_t shortest(uint64_t significand, int binary, bool lower_is_closer, int *exponent) {
    *exponent = (binary * 1262611 - (lower_is_closer ? 524031 : 0)) >> 22;
    const int shift = binary + floor_log2_of_ten_to(-*exponent) + 1;
    const uint128 power = powers[-*exponent - LOWEST_POWER] + 1;
    const uint64_t odd = significand & 1;
    const uint64_t lowest = multiply_to_odd(power, (4 * significand - 2 + lower_is_closer) << shift) + odd;
    const uint64_t highest = multiply_to_odd(power, (4 * significand + 2) << shift) - odd;
    const uint64_t exact = multiply_to_odd(power, 4 * significand << shift);
    const uint64_t below = exact / 4, coarse = below / 10 * 10;
    const bool coarse_below = lowest <= 4 * coarse, coarse_above = 4 * coarse + 40 <= highest;
    if (below >= 10 && coarse_below != coarse_above)
        return coarse_above ? coarse + 10 : coarse;
    const bool fits_below = lowest <= 4 * below, fits_above = 4 * below + 4 <= highest;
    return below + (fits_below != fits_above ? fits_above : exact + (below & 1) > 4 * below + 2);
}

/* Plain from 0.0001 up to 10^16, as Python has it. */
static char *write_decimal(char *text, uint64_t number, int exponent) {
    char digits[QD_NUMBER_ROOM];
    int count = (int)(write_unsigned(digits, number) - digits);
    const int point = count + exponent;
    memset(digits + count, '0', 24);
    while (count > 1 && digits[count - 1] == '0')
        count--;
    if (point > 16 || point < -3) {
        text[0] = digits[0];
        text[1] = '.';
        memcpy(text + 2, digits + 1, 16);
        text += count + (count > 1);
        *text = 'e';
        return qd_integer_write(text + 1, point - 1);
    }
    if (point <= 0) {
        memset(text, '0', 8);
        text[1] = '.';
        memcpy(text + 2 - point, digits, 24);
        return text + 2 - point + count;
    }
    memcpy(text, digits, 16);
    text[point] = '.';
    memcpy(text + point + 1, digits + point, 16);
    return text + (count > point ? count : point + 1) + 1;
}

static inline char *write_real(char *text, uint64_t bits, int fraction_bits, int exponent_bits) {
    const uint64_t hidden = (uint64_t)1 << fraction_bits, fraction = bits & (hidden - 1);
    const int biased = (int)(bits >> fraction_bits) & ((1 << exponent_bits) - 1);
    *text = '-';
    text += bits >> (fraction_bits + exponent_bits);
    if (!biased && !fraction)
        return write_decimal(text, 0, 0);
    const int binary = (biased ? biased : 1) - ((1 << (exponent_bits - 1)) - 1) - fraction_bits;
    int exponent;
    const uint64_t digits =
        shortest(biased ? hidden | fraction : fraction, binary, !fraction && biased > 1, &exponent);
    return write_decimal(text, digits, exponent);
}

char *qd_double_write(char *text, double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return write_real(text, bits, 52, 11);
}

char *qd_float_write(char *text, float value) {
    /* Readers go through a double, which takes the shortest digits of these two to another value. */
    if (fabsf(value) == FLT_MAX || fabsf(value) == 7.038531e-26F)
        return qd_double_write(text, value);
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return write_real(text, bits, 23, 8);
}
