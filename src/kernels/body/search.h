/* The search of kernels/search.h. Trials are quick and nearly exact; only `judge` follows a profile to the
 * bit. */
#pragma once

#include "kernels/body/apply.h"
#include "kernels/body/solve.h"

/* Left as a loop, which the compiler vectorises. */
#define EACH_COLUMN(i) _Pragma("GCC unroll 1") for (int(i) = 0; (i) < QD_COLUMNS; (i)++)

STAGE float within(float value, float least, float greatest) {
    value = value > least ? value : least;
    return value < greatest ? value : greatest;
}

/* The scales that a dtype holds. */
typedef struct {
    float least, smallest_normal, greatest, to_shifter;
} scale_format;

STAGE scale_format scale_format_of(qd_dtype dtype) {
    if (dtype == QD_F16)
        return (scale_format){0x1p-24F, 0x1p-14F, 65504, 0x1p13F};
    return (scale_format){FLT_MIN, FLT_MIN, 0x1p110F, dtype == QD_BF16 ? 0x1p16F : 0};
}

/* Rounds by adding a number whose last place is the format's at that size. */
STAGE float storable(scale_format format, float scale) {
    scale = within(scale, format.least, format.greatest);
    float power = scale > format.smallest_normal ? scale : format.smallest_normal;
    uint32_t bits;
    memcpy(&bits, &power, sizeof bits);
    bits &= 0x7f800000;
    memcpy(&power, &bits, sizeof bits);
    return (scale + power * format.to_shifter) - power * format.to_shifter;
}

/* Places the codes' range over the values' range. Both are in steps. */
STAGE float zero_point_for(qd_schedule plan, float below, float above) {
    const float steps = plan.max - plan.min, from_above = steps - above, even = (below + from_above) / 2;
    const float centred =
        within(steps / 2, below < from_above ? below : from_above, below < from_above ? from_above : below);
    return within(plan.min + rintf(even + plan.lean * (centred - even)), plan.min, plan.max);
}

STAGE void propose_grid(qd_schedule plan, qd_search *search) {
    const scale_format format = scale_format_of(plan.scale_dtype);
    search->best = search->minmax;
    EACH_COLUMN (i)
        search->errors[i] = INFINITY;
    float share = plan.least;
    for (search->count = 0; search->count < QD_MOST_TRIALS; search->count++, share *= plan.ratio) {
        const int index = search->count;
        EACH_COLUMN (i) {
            search->trials[index].scales[i] = storable(format, search->minmax.scales[i] * share);
            search->trials[index].zero_points[i] = search->minmax.zero_points[i];
        }
        if (!plan.symmetric)
            EACH_COLUMN (i) {
                const float reciprocal = 1 / search->trials[index].scales[i];
                search->trials[index].zero_points[i] =
                    zero_point_for(plan, search->below[i] * reciprocal, search->above[i] * reciprocal);
            }
    }
}

STAGE void propose_neighbours(qd_schedule plan, int round, qd_search *search) {
    const scale_format format = scale_format_of(plan.scale_dtype);
    float ratio = plan.ratio;
    for (int i = 0; i < round; i++)
        ratio = sqrtf(ratio);
    const float shift = ceilf((plan.max - plan.min) * (ratio - 1) / 4);
    search->count = plan.symmetric ? 2 : 4;
    for (int side = 0; side < 2; side++) {
        qd_trial scaled = search->best, shifted = search->best;
        const float factor = side ? ratio : 1 / ratio, offset = side ? shift : -shift;
        EACH_COLUMN (i) {
            scaled.scales[i] = storable(format, scaled.scales[i] * factor);
            shifted.zero_points[i] = within(shifted.zero_points[i] + offset, plan.min, plan.max);
        }
        search->trials[side] = scaled;
        search->trials[2 + side] = shifted;
    }
}

static void propose(const qd_schedule *plan, int round, qd_search *search) {
    if (round == 0)
        propose_grid(*plan, search);
    else
        propose_neighbours(*plan, round, search);
}

STAGE void try_lanes(bool has_float_codes, const qd_arithmetic *how, const float *values, int64_t rows,
                     floats scales, floats zero_points, floats *sums) {
    const float8 format = float8_of(how->codes);
    const floats reciprocals = 1 / scales;
    const words min = bits_of((float)how->min - zero_points + SHIFTER),
                max = bits_of((float)how->max - zero_points + SHIFTER);
    words unused = {};
#pragma GCC unroll 4
    for (int64_t row = 0; row < rows; row++) {
        const floats quotients = load(values + row * QD_COLUMNS) * reciprocals;
        floats steps = quotients;
        if (has_float_codes)
            round_to_float8(&format, &steps, &unused);
        else
            steps = from_bits(signed_minimum(signed_maximum(bits_of(steps + SHIFTER), min), max)) - SHIFTER;
        const floats misses = quotients - steps;
        sums[QD_MISSES] += misses * misses;
        sums[QD_PRODUCTS] += misses * steps;
        sums[QD_STEPS] += steps * steps;
    }
}

static void try_all(const qd_arithmetic *how, const qd_search *search, const float *values, int64_t rows,
                    qd_sums *sums) {
    AS_CONSTANT (has_float_codes, false, true, how->has_float_codes)
        for (int trial = 0; trial < search->count; trial++)
            for (int lane = 0; lane < QD_COLUMNS; lane += LANES) {
                floats found[QD_SUMS_OF_A_TRIAL] = {splat(0), splat(0), splat(0)};
                try_lanes(has_float_codes, how, values + lane, rows,
                          load(search->trials[trial].scales + lane),
                          load(search->trials[trial].zero_points + lane), found);
                qd_sums *own = sums + (ptrdiff_t)trial * QD_SUMS_OF_A_TRIAL;
                store(own[QD_MISSES] + lane, found[QD_MISSES]);
                store(own[QD_PRODUCTS] + lane, found[QD_PRODUCTS]);
                store(own[QD_STEPS] + lane, found[QD_STEPS]);
            }
}

/* On bits, since a compiler turns `?:` into a branch and a masked store, which are slow. */
STAGE void replace_if(bool condition, float *place, float value) {
    const uint32_t taken = 0U - condition;
    *place = qd_bits_float((qd_float_bits(value) & taken) | (qd_float_bits(*place) & ~taken));
}

/* Each trial's codes get their least-squares scale. Rounding again at that scale can only lower the error. */
static void keep_best(const qd_schedule *plan, qd_search *restrict search, qd_sums *restrict sums) {
    const scale_format format = scale_format_of(plan->scale_dtype);
    float units[QD_COLUMNS];
    EACH_COLUMN (i)
        units[i] = 1 / search->minmax.scales[i];
    for (int index = 0; index < search->count; index++, sums += QD_SUMS_OF_A_TRIAL) {
        const qd_trial *trial = &search->trials[index];
        EACH_COLUMN (i) {
            const float tried = trial->scales[i], products = sums[QD_PRODUCTS][i], steps = sums[QD_STEPS][i];
            const float fitted = storable(format, tried + tried * (products / (steps > 0 ? steps : 1)));
            const float step = tried * units[i], change = (fitted - tried) * units[i];
            const float error =
                step * step * sums[QD_MISSES][i] + change * (change * steps - 2 * step * products);
            const bool is_better = error < search->errors[i];
            replace_if(is_better, &search->errors[i], error);
            replace_if(is_better, &search->best.scales[i], fitted);
            replace_if(is_better, &search->best.zero_points[i], trial->zero_points[i]);
        }
    }
}

STAGE void add_misses(const floats *values, const floats *fakes, floats weights, floats *sum) {
    floats misses[VECTORS];
    EACH (v)
        misses[v] = (values[v] - fakes[v]) * weights;
    *sum += (misses[0] * misses[0] + misses[1] * misses[1]) + (misses[2] * misses[2] + misses[3] * misses[3]);
}

STAGE void judge_lanes(qd_arithmetic how, const float *columns, int64_t rows, parameters group,
                       floats weights, floats *sums) {
    bounds limits = bounds_of(&how, SHIFTER_BITS);
    for (int64_t row = 0; row < rows; row += VECTORS) {
        floats values[VECTORS], fakes[VECTORS];
        words codes[VECTORS];
        EACH (v)
            fakes[v] = values[v] = load(columns + (row + v) * QD_COLUMNS);
        divide(how.profile, &group, fakes);
        add_shifter(&how, fakes);
        encode(&how, &group, &limits, fakes, codes);
        EACH (v)
            fakes[v] *= scales_of(&group, v);
        add_misses(values, fakes, weights, &sums[0]);
        if (how.real != QD_F32) {
            round_real_group(how.real, fakes);
            add_misses(values, fakes, weights, &sums[1]);
        }
    }
}

static void judge(const qd_arithmetic *how, const qd_candidate *candidate, const void *columns, int64_t rows,
                  qd_sums *sums) {
    float scales[QD_COLUMNS], weights[QD_COLUMNS];
    int32_t zero_points[QD_COLUMNS];
    EACH_COLUMN (i) {
        scales[i] = (float)candidate->scales[i];
        weights[i] = (float)candidate->weights[i];
        zero_points[i] = (int32_t)candidate->zero_points[i];
    }
    for (int lane = 0; lane < QD_COLUMNS; lane += LANES) {
        floats found[2] = {splat(0), splat(0)};
        const parameters group = {.scales = (const char *)(scales + lane),
                                  .zero_points = (const char *)(zero_points + lane)};
        judge_lanes(*how, (const float *)columns + lane, rows, group, load(weights + lane), found);
        store(sums[0] + lane, found[0]);
        store(sums[1] + lane, how->real == QD_F32 ? found[0] : found[1]);
    }
}

static void judge_doubles(const qd_arithmetic *how, const qd_candidate *candidate, const void *columns,
                          int64_t rows, qd_sums *sums) {
    double scales[QD_GROUP], zero_points[QD_GROUP], fakes[QD_GROUP], found[QD_COLUMNS] = {};
    qd_arithmetic lenient = *how;
    lenient.nan_is_zero = true; /* a column with no block must not stop the others */
    for (int i = 0; i < QD_GROUP; i++) {
        scales[i] = candidate->scales[i % QD_COLUMNS];
        zero_points[i] = candidate->zero_points[i % QD_COLUMNS];
    }
    for (int64_t row = 0; row < rows; row += QD_GROUP / QD_COLUMNS) {
        const double *values = (const double *)columns + row * QD_COLUMNS;
        fake_quantize_doubles(&lenient,
                              &(qd_tile){values, fakes, QD_GROUP, scales, .zero_points = zero_points});
        for (int first = 0; first < QD_GROUP; first += QD_COLUMNS)
            EACH_COLUMN (i) {
                const double miss = (values[first + i] - fakes[first + i]) * candidate->weights[i];
                found[i] += miss * miss;
            }
    }
    EACH_COLUMN (i)
        sums[0][i] = sums[1][i] = (float)found[i];
}
