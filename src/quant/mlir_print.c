/* Prints types character for character as mlir-opt does. Its scales have the digits of LLVM's APFloat, which
 * cuts before it rounds, so printf cannot make them. */
#include "quant/mlir.h"

#include "quant/elements.h"
#include "quant/params.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Holds 2^53 * 5^1074. The lowest limb comes first. */
typedef struct {
    int count;
    uint32_t limbs[82];
} big_integer;

static void multiply(big_integer *number, uint32_t factor) {
    uint64_t carry = 0;
    for (int limb = 0; limb < number->count; limb++, carry >>= 32)
        number->limbs[limb] = (uint32_t)(carry += (uint64_t)number->limbs[limb] * factor);
    if (carry)
        number->limbs[number->count++] = (uint32_t)carry;
}

static void divide(big_integer *number, uint32_t divisor) {
    uint64_t rest = 0;
    for (int limb = number->count - 1; limb >= 0; limb--, rest %= divisor)
        number->limbs[limb] = (uint32_t)((rest = rest << 32 | number->limbs[limb]) / divisor);
    number->count -= !number->limbs[number->count - 1];
}

static uint64_t power_of(uint64_t base, int exponent) {
    uint64_t power = 1;
    for (; exponent; exponent >>= 1, base *= base)
        power *= exponent & 1 ? base : 1;
    return power;
}

/* Writes a value above zero as number * 10^exponent, and gives the exponent. */
static int exact_decimal(double value, big_integer *number) {
    int binary;
    uint64_t significand = (uint64_t)(frexp(value, &binary) * 0x1p53);
    binary += __builtin_ctzll(significand) - 53;
    significand >>= __builtin_ctzll(significand);
    number->limbs[0] = (uint32_t)significand;
    number->limbs[1] = (uint32_t)(significand >> 32);
    number->count = number->limbs[1] ? 2 : 1;
    for (int left = abs(binary); left > 0; left -= 13)
        multiply(number, (uint32_t)power_of(binary < 0 ? 5 : 2, left < 13 ? left : 13));
    return binary < 0 ? binary : 0;
}

/* With at least `width` digits. */
static char *put_integer(char *text, int64_t value, int width) {
    char digits[20], *first = digits + sizeof digits;
    for (int64_t rest = value; rest || width > 0; rest /= 10, width--)
        *--first = (char)('0' + llabs(rest % 10));
    if (value < 0)
        *text++ = '-';
    return mempcpy(text, first, (size_t)(digits + sizeof digits - first));
}

/* significand * 10^exponent, with no trailing zeros. */
typedef struct {
    uint64_t significand;
    int exponent, count;
    char digits[20];
} decimal;

static decimal digits_of(double value, int precision) {
    big_integer number;
    decimal result = {.exponent = exact_decimal(value, &number)};
    const int bits = 32 * number.count - __builtin_clz(number.limbs[number.count - 1]);
    const int spare_bits = bits - (196 * precision + 58) / 59,
              cut = spare_bits > 0 ? spare_bits * 59 / 196 : 0;
    for (int left = cut; left > 0; left -= 9)
        divide(&number, (uint32_t)power_of(10, left < 9 ? left : 9));
    result.exponent += cut;
    uint64_t kept = number.limbs[0] | (number.count > 1 ? (uint64_t)number.limbs[1] << 32 : 0), last_cut = 0;
    for (const uint64_t limit = power_of(10, precision); kept >= limit; kept /= 10, result.exponent++)
        last_cut = kept % 10;
    for (kept += last_cut >= 5; kept % 10 == 0; kept /= 10)
        result.exponent++;
    result.significand = kept;
    result.count = (int)(put_integer(result.digits, (int64_t)kept, 1) - result.digits);
    return result;
}

/* For at most six digits. Without a point, strtod reads alike in every locale. */
static double value_of(const decimal *number) {
    if (abs(number->exponent) <= 19) {
        const double power = (double)power_of(10, abs(number->exponent)),
                     digits = (double)number->significand;
        return number->exponent < 0 ? digits / power : digits * power;
    }
    char text[32], *end = mempcpy(text, number->digits, (size_t)number->count);
    *end = 'e';
    *put_integer(end + 1, number->exponent, 1) = '\0';
    return strtod(text, nullptr);
}

static char *put_scientific(char *text, const decimal *number, int places, char letter, int exponent_width) {
    *text++ = number->digits[0];
    *text++ = '.';
    text = mempcpy(text, number->digits + 1, (size_t)number->count - 1);
    for (int place = number->count - 1; place < places; place++)
        *text++ = '0';
    const int exponent = number->exponent + number->count - 1;
    *text++ = letter;
    *text++ = exponent < 0 ? '-' : '+';
    return put_integer(text, abs(exponent), exponent_width);
}

static char *put_plain(char *text, const decimal *number) {
    const int whole = number->count + number->exponent;
    if (whole <= 0)
        return mempcpy(mempcpy(text, "0.00", (size_t)(2 - whole)), number->digits, (size_t)number->count);
    text = mempcpy(text, number->digits, (size_t)whole);
    *text = '.';
    return mempcpy(text + 1, number->digits + whole, (size_t)(number->count - whole));
}

static char *put_bits(char *text, double scale, qd_dtype dtype) {
    uint64_t bits = 0;
    qd_write_doubles(dtype, &bits, 0, 1, &scale);
    text = stpcpy(text, "0x");
    for (int shift = qd_traits(dtype)->bits - 4; shift >= 0; shift -= 4)
        *text++ = "0123456789ABCDEF"[bits >> shift & 15];
    return text;
}

static char *put_scale(char *text, double scale, qd_dtype dtype) {
    const decimal brief = digits_of(scale, 6);
    if (qd_mlir_round(value_of(&brief), dtype) == scale)
        return put_scientific(text, &brief, 6, 'e', 2);
    const int precision = dtype == QD_F64 ? 17 : 9;
    const decimal full = digits_of(scale, precision);
    const int whole = full.count + full.exponent;
    if (whole < -2 || full.exponent > 3 || (full.exponent >= 0 && whole > precision))
        return put_scientific(text, &full, 1, 'E', 1);
    return full.exponent < 0 ? put_plain(text, &full) : put_bits(text, scale, dtype);
}

static char *put_pair(char *text, const qd_params *params, int64_t index) {
    text = put_scale(text, qd_params_scale(params, index), qd_mlir_scale_dtype(params));
    const int64_t zero_point = qd_params_zero_point(params, index);
    return zero_point ? put_integer(stpcpy(text, ":"), zero_point, 1) : text;
}

static char *put_list(char *text, const qd_params *params, const qd_shape *nesting, int depth,
                      int64_t *next) {
    *text++ = '{';
    for (int64_t index = 0; index < nesting->dims[depth]; index++) {
        if (index)
            text = stpcpy(text, params->granularity == QD_PER_AXIS ? "," : ", ");
        text = depth + 1 < nesting->rank ? put_list(text, params, nesting, depth + 1, next)
                                         : put_pair(text, params, (*next)++);
    }
    return stpcpy(text, "}");
}

static char *put_blocks(char *text, const qd_mlir_type *type) {
    const qd_shape *blocks = &type->params.block_shape;
    const char *separator = "";
    *text++ = '{';
    for (int index = 0; index < (type->listed_count ? type->listed_count : blocks->rank); index++) {
        const int axis = type->listed_count ? type->listed_axes[index] : index;
        if (!blocks->dims[axis])
            continue;
        text = put_integer(stpcpy(text, separator), axis, 1);
        text = put_integer(stpcpy(text, ":"), blocks->dims[axis], 1);
        separator = ", ";
    }
    return stpcpy(text, "}");
}

static char *put_storage(char *text, const qd_storage *storage) {
    const qd_storage own = qd_storage_type(storage);
    text = put_integer(stpcpy(text, own.min < 0 ? "i" : "u"), storage->bits, 1);
    if (storage->min == own.min && storage->max == own.max)
        return text;
    text = put_integer(stpcpy(text, "<"), storage->min, 1);
    text = put_integer(stpcpy(text, ":"), storage->max, 1);
    return stpcpy(text, ">");
}

size_t qd_mlir_print_bound(const qd_params *params) {
    const size_t rank = params->granularity == QD_SUB_CHANNEL ? (size_t)params->block_shape.rank : 0;
    return sizeof "!quant.uniform<i32<-2147483647:-2147483646>:bf16:2147483647, {}>" +
           rank * sizeof "0:9223372036854775807, " +
           (size_t)params->count * (sizeof "1.2345678901234567E-308:-2147483648, " + rank * strlen("{}"));
}

size_t qd_mlir_print(const qd_mlir_type *type, char *text) {
    const qd_params *params = &type->params;
    char *end = put_storage(stpcpy(text, "!quant.uniform<"), &params->storage);
    end = stpcpy(stpcpy(end, ":"), qd_traits(params->expressed ? params->expressed : QD_F32)->name);
    int64_t next = 0;
    if (params->granularity == QD_PER_TENSOR) {
        end = put_pair(stpcpy(end, ", "), params, 0);
    } else if (params->granularity == QD_PER_AXIS) {
        end = put_integer(stpcpy(end, ":"), params->axis, 1);
        end = put_list(stpcpy(end, ", "), params, &(qd_shape){1, {params->count}}, 0, &next);
    } else {
        end = put_blocks(stpcpy(end, ":"), type);
        end = put_list(stpcpy(end, ", "), params, &params->scale_shape, 0, &next);
    }
    return (size_t)(stpcpy(end, ">") - text);
}
