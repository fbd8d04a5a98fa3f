#include "quant/elements.h"

#include "base/fail.h"
#include "kernels/kernels.h"
#include "kernels/small_float.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

constexpr int CHUNK = 512;

double qd_element(qd_dtype dtype, const void *data, int64_t index) {
    double value;
    qd_kernels_in_use()->read_doubles(dtype, data, index, 1, &value);
    return value;
}

int64_t qd_integer_element(qd_dtype dtype, const void *data, int64_t index) {
    int64_t value;
    qd_kernels_in_use()->read_integers(dtype, data, index, 1, &value);
    return value;
}

void qd_write_doubles(qd_dtype dtype, void *data, int64_t first, int64_t count, const double *values) {
    qd_kernels_in_use()->write_doubles(dtype, data, first, count, values);
}

static qd_label real_text(double value, bool is_single) {
    qd_label label;
    if (!isfinite(value)) {
        snprintf(label.text, sizeof label.text, "%s",
                 isnan(value) ? "NaN" : (value < 0 ? "-Infinity" : "Infinity"));
        return label;
    }
    for (int digits = is_single ? 6 : 15; digits <= 17; digits++) {
        snprintf(label.text, sizeof label.text, "%.*g", digits, value);
        if ((is_single ? strtof(label.text, nullptr) : strtod(label.text, nullptr)) == value)
            break;
    }
    return label;
}

qd_label qd_number_text(double value) {
    return real_text(value, false);
}

qd_label qd_element_text(qd_dtype dtype, const void *data, int64_t index) {
    if (qd_traits(dtype)->is_float)
        return real_text(qd_element(dtype, data, index), dtype != QD_F64);
    qd_label label;
    const int64_t value = qd_integer_element(dtype, data, index);
    snprintf(label.text, sizeof label.text, dtype == QD_U64 ? "%" PRIu64 : "%" PRId64, value);
    return label;
}

/* One call of qd_convert. Its steps take a chunk, and return how many of its elements `to` holds. */
typedef struct {
    const qd_kernels *kernels;
    qd_dtype from, to;
    const void *input;
    void *output;
} conversion;

/* An integer type holds `min` and what lies below `limit`. Both are exact in a double. */
static void integer_range(qd_dtype dtype, double *min, double *limit) {
    const qd_dtype_traits *traits = qd_traits(dtype);
    *limit = dtype == QD_BOOL ? 2 : qd_power_of_two(traits->bits - traits->is_signed);
    *min = traits->is_signed ? -*limit : 0;
}

static int64_t count_held(qd_dtype dtype, const double *values, int64_t count) {
    int64_t held = 0;
    if (qd_traits(dtype)->is_float) {
        const qd_small_float format = qd_small_float_of(dtype);
        while (held < count &&
               (isnan(values[held]) ||
                qd_small_float_value(format, qd_small_float_pattern(format, values[held])) == values[held]))
            held++;
        return held;
    }
    double min, limit;
    integer_range(dtype, &min, &limit);
    while (held < count && values[held] >= min && values[held] < limit && values[held] == floor(values[held]))
        held++;
    return held;
}

/* Keeps the low bits of a large integer as one sticky bit, so that the later rounding is the only one. */
static double sticky_double(int64_t bits, bool is_signed) {
    const bool is_negative = is_signed && bits < 0;
    uint64_t magnitude = is_negative ? 0 - (uint64_t)bits : (uint64_t)bits;
    if (magnitude >> 53 && magnitude & 0x7ff)
        magnitude = (magnitude & ~(uint64_t)0x7ff) | 0x800;
    return is_negative ? -(double)magnitude : (double)magnitude;
}

static int64_t convert_through_doubles(const conversion *job, int64_t first, int64_t count) {
    double values[CHUNK];
    if ((job->from == QD_I64 || job->from == QD_U64) && job->to != QD_F64) {
        int64_t integers[CHUNK];
        job->kernels->read_integers(job->from, job->input, first, count, integers);
        for (int64_t i = 0; i < count; i++)
            values[i] = sticky_double(integers[i], job->from == QD_I64);
    } else {
        job->kernels->read_doubles(job->from, job->input, first, count, values);
    }
    const int64_t held = qd_traits(job->to)->is_real ? count : count_held(job->to, values, count);
    qd_write_doubles(job->to, job->output, first, held, values);
    return held;
}

static int64_t convert_to_64_bit_integers(const conversion *job, int64_t first, int64_t count) {
    int64_t values[CHUNK];
    job->kernels->read_integers(job->from, job->input, first, count, values);
    if (job->from == QD_U64 || job->to == QD_U64)
        for (int64_t i = 0; i < count; i++)
            if (values[i] < 0)
                return i;
    memcpy((char *)job->output + first * 8, values, (size_t)count * 8);
    return count;
}

static qd_code refuse_element(const conversion *job, int64_t index, qd_error *error) {
    const qd_dtype_traits *to = qd_traits(job->to);
    const qd_label value = qd_element_text(job->from, job->input, index);
    if (to->is_float)
        return qd_invalid(error, "the value %s at index %" PRId64 " is not a number that %s holds exactly",
                          value.text, index, to->name);
    double min, limit;
    integer_range(job->to, &min, &limit);
    return qd_invalid(error,
                      "the value %s at index %" PRId64
                      " does not fit %s; it must be a whole number from %.0f to %" PRIu64,
                      value.text, index, to->name, min, (uint64_t)(limit / 2) * 2 - 1);
}

qd_code qd_convert(qd_dtype from, const void *input, qd_dtype to, void *output, int64_t count,
                   qd_error *error) {
    if (from == to && qd_traits(to)->bits >= 8 && count > 0) {
        memcpy(output, input, qd_dtype_bytes(to, count));
        return QD_OK;
    }
    const conversion job = {qd_kernels_in_use(), from, to, input, output};
    const bool stays_integer = !qd_traits(from)->is_float && (to == QD_I64 || to == QD_U64);
    for (int64_t first = 0; first < count; first += CHUNK) {
        const int64_t length = QD_MIN(count - first, CHUNK);
        const int64_t held = stays_integer ? convert_to_64_bit_integers(&job, first, length)
                                           : convert_through_doubles(&job, first, length);
        if (held < length)
            return refuse_element(&job, first + held, error);
    }
    return QD_OK;
}
