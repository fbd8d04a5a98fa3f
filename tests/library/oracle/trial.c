#include "library/oracle/sample.h"

#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition, ...)           \
    do {                                  \
        if (!(condition)) {               \
            fprintf(stderr, __VA_ARGS__); \
            return false;                 \
        }                                 \
    } while (0)

typedef struct {
    atomic_long left;
    void (*work)(void *argument, size_t part);
    void *argument;
} queue;

static void *drain(void *argument) {
    queue *parts = argument;
    for (long part; (part = --parts->left) >= 0;)
        parts->work(parts->argument, (size_t)part);
    return nullptr;
}

static void split(qd_executor *executor, size_t parts, void (*work)(void *argument, size_t part),
                  void *argument) {
    queue waiting = {(long)parts, work, argument};
    pthread_t threads[8];
    const int count = executor->threads;
    for (int i = 0; i < count; i++)
        if (pthread_create(&threads[i], nullptr, drain, &waiting) != 0)
            abort();
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], nullptr);
}

qd_executor trial_executor(int threads) {
    return (qd_executor){split, threads};
}

typedef struct {
    qd_plan plan;
    char *output;
    void *scales, *zero_points;
    qd_tally tally;
    qd_error error;
    bool awaits_search;
} attempt;

static size_t bytes_of(qd_dtype dtype, int64_t count) {
    return (size_t)(count * oracle_bits(dtype) + 7) / 8;
}

static qd_code run_in_slabs(sample *s, attempt *a, bool whole) {
    qd_executor executor = trial_executor((int)sample_below(s, 3) + 1);
    int64_t first = 0;
    do {
        const int64_t wish = whole ? s->count : first + 1 + sample_below(s, s->count / 2 + 1);
        int64_t end = qd_plan_cut_before(&a->plan, wish);
        if (end <= first || sample_below(s, 2))
            end = qd_plan_cut_after(&a->plan, wish);
        const qd_code code = qd_plan_run(&a->plan, first, end, s->input + bytes_of(s->job.dtype, first),
                                         a->output + bytes_of(s->output_dtype, first),
                                         sample_below(s, 4) ? &executor : nullptr, &a->tally, &a->error);
        if (code != QD_OK)
            return code;
        first = end;
    } while (first < s->count);
    return QD_OK;
}

static bool scales_agree(const sample *s, const qd_params *params) {
    REQUIRE(params->storage.min == s->params.storage.min, "the lowest code is %" PRId64, params->storage.min);
    for (int64_t i = 0; i < params->count; i++) {
        const double scale = oracle_get(params->scales.dtype, params->scales.data, i);
        const double zero_point = oracle_get(params->zero_points.dtype, params->zero_points.data, i);
        REQUIRE(scale == s->scales[i] && zero_point == s->zero_points[i],
                "block %" PRId64 " has %a and %.0f, not %a and %.0f", i, scale, zero_point, s->scales[i],
                s->zero_points[i]);
    }
    return true;
}

/* Adds each block's squared error: dequantized to the working precision, and to the tensor's dtype. */
static void add_errors(const sample *s, long double (*errors)[2]) {
    oracle_rules wide = s->rules;
    wide.real = wide.real == QD_F64 ? QD_F64 : QD_F32;
    for (int64_t i = 0; i < s->count; i++) {
        const double x = s->values[i], scale = s->scales[s->owners[i]], z = s->zero_points[s->owners[i]];
        const double code = oracle_quantize(&s->rules, x, scale, z, &(int64_t){});
        const double fake = oracle_dequantize(&wide, code, scale, z);
        const long double misses[2] = {(long double)x - fake,
                                       (long double)x - oracle_round(s->rules.real, fake)};
        for (int kind = 0; kind < 2; kind++)
            errors[s->owners[i]][kind] += misses[kind] * misses[kind];
    }
}

/* A search may choose any parameters that beat minmax's. Once it has, every other run must choose the same.
 */
static bool search_is_no_worse(sample *s, const qd_params *params) {
    long double (*before)[2] = calloc((size_t)params->count * 2 + 1, sizeof *before), (*after)[2];
    if (!before)
        abort();
    after = before + params->count;
    add_errors(s, before);
    int64_t bad = -1;
    for (int64_t i = 0; i < params->count; i++) {
        const double zero_point = oracle_get(params->zero_points.dtype, params->zero_points.data, i);
        const bool is_fixed = s->scheme.symmetric || oracle_is_float8(params->storage.dtype);
        s->scales[i] = oracle_get(params->scales.dtype, params->scales.data, i);
        if (!(s->scales[i] > 0 && isfinite(s->scales[i])) || (is_fixed && zero_point != s->zero_points[i]) ||
            zero_point < (double)params->storage.min || zero_point > (double)params->storage.max)
            bad = i;
        s->zero_points[i] = zero_point;
    }
    add_errors(s, after);
    for (int64_t i = 0; i < params->count; i++)
        bad = after[i][0] <= before[i][0] && after[i][1] <= before[i][1] ? bad : i;
    free(before);
    REQUIRE(bad < 0, "the search gave block %" PRId64 " worse or illegal parameters", bad);
    sample_expect_output(s);
    return true;
}

static bool is_near(long double a, long double b) {
    return a == b || fabsl(a - b) <= 1e-12L * fabsl(b) || (isnan(a) && isnan(b));
}

static bool results_agree(const sample *s, const attempt *a) {
    if (memcmp(a->output, s->output, bytes_of(s->output_dtype, s->count)) != 0) {
        size_t byte = 0;
        while (a->output[byte] == s->output[byte])
            byte++;
        const int64_t i = (int64_t)byte * 8 / oracle_bits(s->output_dtype);
        fprintf(stderr, "element %" PRId64 ", %a at scale %a, gave %a, not %a", i, s->values[i],
                s->scales[s->owners[i]], oracle_get(s->output_dtype, a->output, i),
                oracle_get(s->output_dtype, s->output, i));
        return false;
    }
    REQUIRE(a->tally.clipped == s->tally.clipped, "%" PRId64 " clipped, not %" PRId64, a->tally.clipped,
            s->tally.clipped);
    REQUIRE(is_near(a->tally.signal, s->tally.signal) && is_near(a->tally.noise, s->tally.noise),
            "signal and noise are %Lg and %Lg, not %Lg and %Lg", a->tally.signal, a->tally.noise,
            s->tally.signal, s->tally.noise);
    return true;
}

static bool attempt_agrees(sample *s, attempt *a, bool whole) {
    memset(a->output, 0xa5, bytes_of(s->output_dtype, s->count));
    if (s->job.scheme) {
        memset(a->scales, 0xa5, bytes_of(a->plan.params.scales.dtype, s->params.count));
        memset(a->zero_points, 0xa5, bytes_of(a->plan.params.zero_points.dtype, s->params.count));
    }
    a->tally = (qd_tally){};
    const qd_code code = run_in_slabs(s, a, whole);
    if (s->first_bad >= 0) {
        char place[64];
        snprintf(place, sizeof place, "index %" PRId64 " ", s->first_bad);
        REQUIRE(code == QD_INVALID_ARGUMENT && strstr(a->error.message, place), "no error names the %s",
                place);
        return true;
    }
    REQUIRE(code == QD_OK, "%s", a->error.message);
    if (a->awaits_search && !search_is_no_worse(s, &a->plan.params))
        return false;
    a->awaits_search = false;
    return (!s->job.scheme || scales_agree(s, &a->plan.params)) && results_agree(s, a);
}

static bool same_sum(long double a, long double b) {
    return a == b || (isnan(a) && isnan(b));
}

static bool sample_agrees(sample *s) {
    attempt a = {.output = sample_array(s, s->output_dtype, s->count),
                 .awaits_search = s->scheme.method == QD_MSE};
    REQUIRE(qd_plan_init(&a.plan, &s->job, &a.error) == QD_OK, "%s", a.error.message);
    REQUIRE(a.plan.output_dtype == s->output_dtype && a.plan.count == s->count &&
                a.plan.params.count == s->params.count,
            "the plan is wrong");
    if (s->job.scheme) {
        a.scales = sample_array(s, a.plan.params.scales.dtype, s->params.count);
        a.zero_points = sample_array(s, a.plan.params.zero_points.dtype, s->params.count);
        qd_plan_bind(&a.plan, a.scales, a.zero_points);
    }
    const char *const names[] = {"scalar", "neon", "avx2", "avx512"};
    qd_tally first = {};
    for (int i = 0; i < 4; i++) {
        if (qd_isa_cap(names[i], &a.error) != QD_OK || strcmp(qd_isa(), names[i]) != 0)
            continue;
        if (!attempt_agrees(s, &a, true))
            return false;
        first = i == 0 ? a.tally : first;
        REQUIRE(s->first_bad >= 0 ||
                    (same_sum(a.tally.signal, first.signal) && same_sum(a.tally.noise, first.noise)),
                "the sums depend on the threads or the instruction set");
        if (!attempt_agrees(s, &a, false))
            return false;
    }
    return true;
}

bool trial_agrees(uint64_t seed, trial_size size) {
    sample s;
    sample_init(&s, seed, size);
    const bool agrees = sample_agrees(&s);
    if (!agrees)
        fprintf(stderr,
                "\n  seed %" PRIu64
                " of size %d on %s: direction %d, %s, %s to %s as %s, shape %s in blocks of %s, %s\n",
                seed, size, qd_isa(), s.job.direction, qd_profile_name(s.job.profile),
                qd_traits(s.job.dtype)->name, qd_traits(s.output_dtype)->name,
                qd_storage_text(&s.params.storage).text, qd_shape_text(&s.job.shape).text,
                qd_shape_text(&s.blocks).text, s.job.scheme ? "a scheme" : "params");
    sample_close(&s);
    return agrees;
}
