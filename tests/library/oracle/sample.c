#include "library/oracle/sample.h"

#include <math.h>
#include <stdlib.h>

#define PICK(s, type, ...) \
    ((const type[]){__VA_ARGS__}[sample_below(s, sizeof((const type[]){__VA_ARGS__}) / sizeof(type))])

int64_t sample_below(sample *s, int64_t limit) {
    s->random = s->random * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)(((s->random ^ s->random >> 29) * 0xbf58476d1ce4e5b9U >> 16) % (uint64_t)limit);
}

static bool one_in(sample *s, int64_t odds) {
    return sample_below(s, odds) == 0;
}

static int64_t between(sample *s, int64_t min, int64_t max) {
    return min + sample_below(s, max - min + 1);
}

static double fraction(sample *s) {
    return ldexp((double)sample_below(s, (int64_t)1 << 47), -47);
}

static void *allocate(sample *s, size_t bytes) {
    void *memory = calloc(bytes ? bytes : 1, 1);
    if (!memory)
        abort();
    return s->allocations[s->allocated++] = memory;
}

void *sample_array(sample *s, qd_dtype dtype, int64_t count) {
    const int64_t offset = one_in(s, 2) ? 16 * sample_below(s, 4) : sample_below(s, 16);
    return (char *)allocate(s, (size_t)(offset + (count * oracle_bits(dtype) + 7) / 8)) + offset;
}

void sample_close(sample *s) {
    while (s->allocated)
        free(s->allocations[--s->allocated]);
}

static qd_dtype any_real(sample *s) {
    return PICK(s, qd_dtype, QD_F32, QD_F32, QD_F32, QD_F16, QD_BF16, QD_F64);
}

static int64_t any_length(sample *s) {
    return one_in(s, 2) ? PICK(s, int64_t, 1, 2, 3, 4, 16, 32, 48, 64, 128, 512, 1024, 4096, 16384)
                        : between(s, 1, PICK(s, int64_t, 8, 8, 40, 200, 1500, 10000));
}

static void choose_shape(sample *s, trial_size size) {
    const int64_t budget =
        (const int64_t[]){[TRIAL_SMALL] = 600, [TRIAL_MEDIUM] = 60000, [TRIAL_LARGE] = 2300000}[size];
    qd_shape *shape = &s->job.shape;
    shape->rank =
        size == TRIAL_SMALL ? PICK(s, int, 0, 1, 2, 2, 3, 3, 4, 8) : PICK(s, int, 1, 2, 2, 2, 3, 3, 4);
    s->count = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        do
            shape->dims[axis] = any_length(s);
        while (s->count * shape->dims[axis] > budget);
        s->count *= shape->dims[axis];
    }
    if (shape->rank && (size != TRIAL_SMALL || one_in(s, 30))) {
        const int64_t factor = size == TRIAL_SMALL ? 0 : (budget + s->count - 1) / s->count;
        shape->dims[sample_below(s, shape->rank)] *= factor;
        s->count *= factor;
    }
}

static void choose_layout(sample *s) {
    const qd_shape *shape = &s->job.shape;
    qd_params *params = &s->params;
    params->granularity = shape->rank ? PICK(s, qd_granularity, QD_PER_TENSOR, QD_PER_AXIS, QD_PER_AXIS,
                                             QD_SUB_CHANNEL, QD_SUB_CHANNEL, QD_SUB_CHANNEL)
                                      : QD_PER_TENSOR;
    const int chosen = shape->rank ? (int)sample_below(s, shape->rank) : 0;
    params->axis = one_in(s, 2) ? chosen : chosen - shape->rank;
    s->scheme.block_size = params->granularity == QD_SUB_CHANNEL && one_in(s, 2) ? any_length(s) : 0;
    s->blocks.rank = shape->rank;
    params->count = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t block = params->granularity == QD_PER_AXIS && axis == chosen;
        if (s->scheme.block_size)
            block = axis == chosen ? s->scheme.block_size : 1;
        else if (params->granularity == QD_SUB_CHANNEL)
            block = one_in(s, 3) ? sample_below(s, 2)
                                 : between(s, 0, 1) * 15 + any_length(s) % (shape->dims[axis] + 2);
        if (params->granularity == QD_SUB_CHANNEL && !s->scheme.block_size && one_in(s, 4))
            block = PICK(s, int64_t, 2, 16, 32, 128);
        s->blocks.dims[axis] = block;
        params->count *= block ? (shape->dims[axis] + block - 1) / block : 1;
    }
    if (params->granularity == QD_SUB_CHANNEL)
        params->block_shape = s->blocks;
    s->scheme.granularity = params->granularity;
    s->scheme.axis = params->axis;
    s->scheme.block_shape = s->scheme.block_size ? (qd_shape){} : params->block_shape;
}

static void choose_matrix(sample *s, int64_t rows, int64_t width, qd_shape blocks) {
    s->job.shape = (qd_shape){2, {rows, width}};
    s->count = rows * width;
    s->blocks = blocks;
    s->params = (qd_params){.granularity = QD_SUB_CHANNEL, .block_shape = blocks};
    s->params.count = ((rows - 1) / blocks.dims[0] + 1) * ((width - 1) / blocks.dims[1] + 1);
    s->scheme = (qd_scheme){.granularity = QD_SUB_CHANNEL, .block_shape = blocks};
}

static void choose_groups(sample *s) {
    const int64_t block = PICK(s, int64_t, 32, 32, 64, 128), rows = between(s, 1, one_in(s, 8) ? 500 : 60);
    s->job.direction = QD_QUANTIZE;
    s->job.measure = false;
    choose_matrix(s, rows, block * between(s, 4, 8), (qd_shape){2, {1, block}});
}

static void choose_rows(sample *s) {
    const int64_t width = PICK(s, int64_t, 3, 337, 768, 4096, 4100, 9001, 11008);
    const int64_t rows = between(s, 270000, 330000) / width, tall = PICK(s, int64_t, 1, 9, 32, rows, rows);
    choose_matrix(s, rows, width, (qd_shape){2, {tall, PICK(s, int64_t, 1, 1, 16, 32, 50, width)}});
    if (one_in(s, 3))
        return;
    s->job.direction = QD_QUANTIZE; /* only such jobs take streams */
    s->job.measure = false;
    s->job.output_dtype = s->rules.real = QD_F32;
}

static int32_t owner_of(const sample *s, int64_t index) {
    int64_t owner = 0, stride = 1;
    for (int axis = s->blocks.rank - 1; axis >= 0; axis--) {
        const int64_t size = s->job.shape.dims[axis] ? s->job.shape.dims[axis] : 1,
                      block = s->blocks.dims[axis] ? s->blocks.dims[axis] : size;
        owner += index % size / block * stride;
        stride *= (size + block - 1) / block;
        index /= size;
    }
    return (int32_t)owner;
}

static qd_storage any_storage(sample *s) {
    if (one_in(s, 6))
        return qd_storage_of(PICK(s, qd_dtype, QD_FLOAT8S(QD_FLOAT8_CONSTANT)));
    const int bits = one_in(s, 4) ? (int)between(s, 1, 32) : PICK(s, int, 2, 4, 4, 8, 8, 8, 16, 32);
    return qd_storage_integer(one_in(s, 2), bits);
}

/* Mostly ordinary, but at times anywhere from the least subnormal to the greatest finite value. */
static double any_magnitude(sample *s, qd_dtype dtype, bool extreme) {
    for (;;) {
        const int limit = !extreme ? 8 : dtype == QD_F64 && s->rules.real == QD_F64 ? 1075 : 150;
        const int exponent = extreme && one_in(s, 2)
                                 ? PICK(s, int, -limit, 2 - limit, -129, -128, -127, -21, 127, 1023)
                                 : (int)between(s, -limit, limit);
        const double value = oracle_round(dtype, ldexp(one_in(s, 4) ? 1 : 1 + fraction(s), exponent));
        const double used = s->rules.real == QD_F64 ? value : (float)value;
        if (used > 0 && isfinite(used))
            return value;
    }
}

static void choose_params(sample *s, const qd_storage *type) {
    qd_params *params = &s->params;
    const bool is_float8 = oracle_is_float8(type->dtype), extreme = one_in(s, 5),
               has_zero_points = !one_in(s, 3);
    params->storage = *type;
    if (!is_float8 && one_in(s, 4)) {
        params->storage.min = between(s, type->min, type->max - 1);
        params->storage.max = between(s, params->storage.min + 1, type->max);
    }
    const qd_dtype scale_dtype = any_real(s);
    const qd_dtype zero_dtype = is_float8 ? QD_I8 : PICK(s, qd_dtype, QD_I64, type->dtype);
    void *scales = sample_array(s, scale_dtype, params->count),
         *zeros = sample_array(s, zero_dtype, params->count);
    for (int64_t i = 0; i < params->count; i++) {
        s->scales[i] = any_magnitude(s, scale_dtype, extreme);
        s->zero_points[i] = has_zero_points && !is_float8 ? (double)between(s, type->min, type->max) : 0;
        oracle_put(scale_dtype, scales, i, s->scales[i]);
        oracle_put(zero_dtype, zeros, i, s->zero_points[i]);
    }
    params->scales = (qd_array){scale_dtype, scales};
    params->zero_points = (qd_array){zero_dtype, has_zero_points ? zeros : nullptr};
    s->job.params = params;
}

/* Half of the values lie within two units in the last place of a tie. */
static double value_for(sample *s, double scale, double zero_point) {
    if (one_in(s, 20))
        return PICK(s, double, 0, -0.0, INFINITY, -INFINITY, 3e38, -1e300, 1e-45, -5e-324, 0.49999997 * scale,
                    464 * scale, -61440 * scale);
    const qd_storage *storage = &s->params.storage;
    double steps = (double)between(s, storage->min - 2, storage->max + 2) - zero_point + 0.5;
    if (oracle_is_float8(storage->dtype))
        steps = ldexp((double)between(s, -31, 31), (int)between(s, -19, 12));
    if (one_in(s, 2))
        return (steps + fraction(s)) * scale;
    return steps * scale * (1 + ldexp((double)between(s, -2, 2), s->rules.real == QD_F64 ? -53 : -24));
}

static void choose_codes(sample *s, const qd_storage *type) {
    qd_dtype dtype = type->dtype;
    if (type->bits <= 4 && one_in(s, 2))
        dtype = type->min < 0 ? (type->bits <= 2 ? QD_I2 : QD_I4) : (type->bits <= 2 ? QD_U2 : QD_U4);
    else if (type->bits < 16 && !oracle_is_float8(dtype) && one_in(s, 6))
        dtype = PICK(s, qd_dtype, QD_I16, QD_I32);
    s->job.dtype = dtype;
    s->input = sample_array(s, dtype, s->count);
    for (int64_t i = 0; i < s->count; i++)
        if (oracle_is_float8(dtype))
            oracle_put(QD_U8, s->input, i, (double)sample_below(s, 256));
        else
            oracle_put(dtype, s->input, i, (double)between(s, type->min, type->max));
    if (s->count && oracle_bits(dtype) > type->bits && one_in(s, 8)) {
        s->first_bad = sample_below(s, s->count);
        oracle_put(dtype, s->input, between(s, s->first_bad, s->count - 1), (double)type->max + 1);
        oracle_put(dtype, s->input, s->first_bad, (double)type->max + 1);
    }
}

/* Each block gets a size of its own, and maybe values of one sign, or none but zeros. Or nearly all are of
 * about one size, since a kernel may pick its way for many blocks together. */
static void choose_values_for_scheme(sample *s) {
    const bool extreme = one_in(s, 4), on_a_grid = one_in(s, 3);
    const double common = one_in(s, 2) ? ldexp(1, (int)between(s, -30, s->job.dtype == QD_F16 ? 15 : 20)) : 0;
    for (int64_t i = 0; i < s->params.count; i++) {
        s->scales[i] = one_in(s, common ? 500 : 30) ? 0
                       : common && !one_in(s, 1000) ? common * (1 + fraction(s) / 2)
                                                    : any_magnitude(s, s->job.dtype, extreme || common);
        s->zero_points[i] = PICK(s, double, 0, 0, 0, 1, -1);
    }
    for (int64_t i = 0; i < s->count; i++) {
        const double part = on_a_grid ? (double)between(s, -2, 2) / 2 : 2 * fraction(s) - 1,
                     sign = s->zero_points[s->owners[i]];
        oracle_put(s->job.dtype, s->input, i,
                   s->scales[s->owners[i]] * (sign == 0 ? part : copysign(part, sign)));
    }
}

static void choose_reals(sample *s) {
    s->job.dtype = s->rules.real;
    s->input = sample_array(s, s->job.dtype, s->count);
    if (s->job.scheme)
        choose_values_for_scheme(s);
    else
        for (int64_t i = 0; i < s->count; i++)
            oracle_put(s->job.dtype, s->input, i,
                       value_for(s, s->scales[s->owners[i]], s->zero_points[s->owners[i]]));
    if (!s->count || !one_in(s, 6))
        return;
    const int64_t first = sample_below(s, s->count);
    const double bad = s->job.scheme && one_in(s, 3) ? INFINITY : NAN;
    for (int i = 0; i < 3; i++)
        oracle_put(s->job.dtype, s->input, i ? between(s, first, s->count - 1) : first,
                   one_in(s, 2) ? bad : -bad);
    s->job.nan_is_zero = !one_in(s, 3);
    s->first_bad = isnan(bad) && s->job.nan_is_zero ? -1 : first;
}

static void choose_scheme(sample *s, const qd_storage *type, bool searches) {
    s->scheme.storage = *type;
    s->scheme.symmetric = one_in(s, 2);
    s->scheme.narrow_range = type->bits > 1 && one_in(s, 4);
    s->scheme.scale_dtype = one_in(s, 2) ? any_real(s) : QD_NO_DTYPE;
    s->scheme.method = searches ? QD_MSE : QD_MINMAX;
    s->params.storage = oracle_bounds(s->job.profile, &s->scheme);
    s->job.scheme = &s->scheme;
}

/* Once the scales are known, some values move to ties, within the range that gave those scales. */
static void expect_scales(sample *s) {
    double *least = allocate(s, (size_t)s->params.count * 2 * sizeof(double)),
           *greatest = least + s->params.count;
    for (int64_t i = 0; i < s->count; i++) {
        least[s->owners[i]] = fmin(least[s->owners[i]], s->values[i]);
        greatest[s->owners[i]] = fmax(greatest[s->owners[i]], s->values[i]);
    }
    for (int64_t i = 0; i < s->params.count; i++)
        oracle_solve(&s->rules, &s->scheme, least[i], greatest[i], &s->scales[i], &s->zero_points[i]);
    for (int64_t i = 0; i < s->count; i += between(s, 1, 4)) {
        const int32_t owner = s->owners[i];
        const double tie = oracle_round(s->job.dtype, value_for(s, s->scales[owner], s->zero_points[owner]));
        if (fmin(tie, s->values[i]) > least[owner] && fmax(tie, s->values[i]) < greatest[owner]) {
            s->values[i] = tie;
            oracle_put(s->job.dtype, s->input, i, tie);
        }
    }
}

static qd_dtype expect_output_dtype(const sample *s) {
    const qd_storage *storage = &s->params.storage;
    if (s->job.direction != QD_QUANTIZE)
        return s->rules.real;
    if (!s->job.packed || (storage->bits != 2 && storage->bits != 4))
        return storage->dtype;
    return storage->dtype == QD_I8 ? (storage->bits == 2 ? QD_I2 : QD_I4)
                                   : (storage->bits == 2 ? QD_U2 : QD_U4);
}

static void expect(sample *s) {
    for (int64_t i = 0; i < s->count; i++) {
        const double value = oracle_get(s->job.dtype, s->input, i);
        s->values[i] = isnan(value) && s->job.direction != QD_DEQUANTIZE ? 0 : value;
    }
    if (s->job.scheme)
        expect_scales(s);
    sample_expect_output(s);
}

void sample_expect_output(sample *s) {
    s->tally = (qd_tally){};
    for (int64_t i = 0; i < s->count; i++) {
        const double x = s->values[i], scale = s->scales[s->owners[i]], z = s->zero_points[s->owners[i]];
        const double code = s->job.direction == QD_DEQUANTIZE
                                ? x
                                : oracle_quantize(&s->rules, x, scale, z, &s->tally.clipped);
        const double real = oracle_dequantize(&s->rules, code, scale, z);
        oracle_put(s->output_dtype, s->output, i, s->job.direction == QD_QUANTIZE ? code : real);
        if (s->job.measure) {
            s->tally.signal += (long double)x * x;
            s->tally.noise += ((long double)x - real) * ((long double)x - real);
        }
    }
}

void sample_init(sample *s, uint64_t seed, trial_size size) {
    *s = (sample){.random = seed * 0x9e3779b97f4a7c15U + size, .first_bad = -1};
    qd_job *job = &s->job;
    job->direction = PICK(s, qd_direction, QD_QUANTIZE, QD_QUANTIZE, QD_DEQUANTIZE, QD_FAKE_QUANTIZE);
    job->profile = s->rules.profile = PICK(s, qd_profile, QD_ONNX, QD_TORCH, QD_TFLITE, QD_ONNX_1_31);
    job->packed = !one_in(s, 3);
    job->measure = job->direction != QD_DEQUANTIZE && one_in(s, 3);
    job->output_dtype = s->rules.real = any_real(s);
    if (size == TRIAL_GROUPS) {
        choose_groups(s);
    } else if (size == TRIAL_ROWS) {
        choose_rows(s);
    } else {
        choose_shape(s, size);
        choose_layout(s);
    }
    s->scales = allocate(s, (size_t)s->params.count * sizeof(double));
    s->zero_points = allocate(s, (size_t)s->params.count * sizeof(double));
    s->values = allocate(s, (size_t)s->count * sizeof(double));
    s->owners = allocate(s, (size_t)s->count * sizeof(int32_t));
    for (int64_t i = 0; i < s->count; i++)
        s->owners[i] = owner_of(s, i);
    const bool is_matrix = size == TRIAL_GROUPS || size == TRIAL_ROWS;
    const qd_storage type =
        is_matrix ? qd_storage_integer(one_in(s, 2), PICK(s, int, 2, 3, 4, 4, 8)) : any_storage(s);
    if (size == TRIAL_GROUPS || (job->direction != QD_DEQUANTIZE && one_in(s, is_matrix ? 4 : 2)))
        choose_scheme(s, &type, !is_matrix && one_in(s, 3));
    else
        choose_params(s, &type);
    s->rules.storage = s->params.storage;
    if (job->direction == QD_DEQUANTIZE)
        choose_codes(s, &type);
    else
        choose_reals(s);
    s->output_dtype = expect_output_dtype(s);
    s->output = sample_array(s, s->output_dtype, s->count);
    if (s->first_bad < 0)
        expect(s);
}
