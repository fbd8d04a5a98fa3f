#include "base/fail.h"
#include "quant/echoes.h"
#include "quant/elements.h"
#include "quant/layout.h"
#include "quant/minmax.h"
#include "quant/mse.h"

#include <inttypes.h>
#include <math.h>

/* elements whose scales are computed and then used while they are in the cache */
constexpr int BANDS_AT_ONCE = 16384;
constexpr int STREAMS_ABOVE = 1 << 20;     /* bytes of input: less is likely to be in the cache */
constexpr int BYPASS_CACHE_FROM = 8 << 20; /* bytes of output */

typedef struct {
    qd_tally tally;
    bool failed;
} outcome;

/* A run of a slab's elements, shared out in parts. */
typedef struct {
    qd_slab slab;
    qd_arithmetic how;
    qd_tiling tiling;
    qd_schedule schedule;
    int64_t cost;
    bool parts_compute_scales;
    int64_t first, end;
    size_t parts;
    outcome outcomes[QD_MAX_PARTS];
} task;

static qd_arithmetic arithmetic_of(const qd_plan *plan) {
    const qd_job *job = &plan->job;
    const bool reads_codes = job->direction == QD_DEQUANTIZE;
    const qd_storage bounds = reads_codes ? qd_storage_type(&plan->params.storage) : plan->params.storage;
    const qd_dtype real = reads_codes ? plan->output_dtype : job->dtype;
    const qd_dtype codes = reads_codes                     ? job->dtype
                           : job->direction == QD_QUANTIZE ? plan->output_dtype
                                                           : bounds.dtype;
    const qd_storage held = qd_storage_of(codes);
    const qd_dtype_traits *traits = qd_traits(codes);
    return (qd_arithmetic){
        .real = real,
        .codes = codes,

        .code_bits = traits->bits,
        .has_signed_codes = traits->is_signed,
        .has_float_codes = traits->is_float,
        .profile = job->profile,
        .nan_is_zero = job->nan_is_zero,
        .checks_codes = reads_codes && (held.min < bounds.min || held.max > bounds.max),
        .min = (double)bounds.min,
        .max = (double)bounds.max,
    };
}

static bool compute(const task *job, const qd_slab *slab, int64_t first, int64_t end, uintptr_t *fetched) {
    if (!qd_minmax(slab, first, end, fetched))
        return false;
    if (slab->plan->searches)
        qd_mse(slab, &job->how, &job->schedule, first, end);
    return true;
}

/* While some bands are worked on in the cache, the next ones are fetched, if they will fit. */
static bool compute_and_apply(const task *job, qd_walk *walk, int64_t first, int64_t end, qd_tally *tally) {
    const qd_plan *plan = job->slab.plan;
    const int64_t first_scale = qd_layout_scale(&plan->layout, first);
    /* The last elements of some bands wait for the next ones, so that tiles stay whole groups. */
    for (int64_t computed = first; computed < end;) {
        const int64_t next = qd_plan_cut_after(plan, QD_MIN(computed + BANDS_AT_ONCE, end));
        const int64_t bytes = (int64_t)qd_dtype_bytes(plan->job.dtype, next - computed);
        const bool fits = bytes <= QD_CACHED_BYTES;
        const uintptr_t following = (uintptr_t)qd_slab_input(&job->slab, next);
        qd_fetch fetch = {.next = following};
        if (!compute(job, &job->slab, computed, next, fits ? &fetch.next : nullptr))
            return false;
        fetch.pace = (int)QD_MAX(QD_FULL_PACE - (int64_t)(fetch.next - following) * QD_FULL_PACE / bytes, 0);
        computed = next;
        const int64_t ready = computed == end ? end : computed - (computed - first) % QD_GROUP;
        qd_walk_confine(walk, first_scale, qd_layout_scale(&plan->layout, computed));
        if (!qd_apply(&job->tiling, walk, first, ready, fits ? &fetch : nullptr, tally))
            return false;
        first = ready;
    }
    return true;
}

/* Short blocks take one pass. Where that stops, the next BANDS_AT_ONCE elements of every run take two. */
static bool run_short_bands(const task *job, qd_walk *walk, int64_t first, int64_t end, qd_tally *tally) {
    const qd_plan *plan = job->slab.plan;
    const int64_t unit = plan->layout.axes[0].block * QD_MAX_LANES;
    const int64_t length = qd_takes_one_pass(plan, &job->how) ? (end - first) / QD_STREAMS / unit * unit : 0;
    for (int64_t done = 0, next; done < length; done = next) {
        done += qd_minmax_and_quantize(&job->slab, &job->how, first + done, length - done, length, tally);
        next = QD_MIN((done + BANDS_AT_ONCE) / unit * unit, length);
        for (int64_t start = first; start < first + QD_STREAMS * length; start += length)
            if (!compute_and_apply(job, walk, start + done, start + next, tally))
                return false;
    }
    return compute_and_apply(job, walk, first + QD_STREAMS * length, end, tally);
}

static void run_part(void *argument, size_t part) {
    task *job = argument;
    const qd_plan *plan = job->slab.plan;
    const int64_t first = qd_part_start(job->first, job->end, job->parts, part);
    const int64_t end = qd_part_start(job->first, job->end, job->parts, part + 1);
    qd_tally tally = {};
    qd_walk walk;
    qd_walk_init(&walk, plan, job->tiling.precision);
    bool done;
    if (job->parts_compute_scales) {
        done =
            run_short_bands(job, &walk, qd_plan_cut_after(plan, first), qd_plan_cut_after(plan, end), &tally);
    } else {
        if (plan->computes_scales)
            qd_walk_confine(&walk, qd_layout_scale(&plan->layout, job->first),
                            qd_layout_scale(&plan->layout, job->end));
        done = qd_apply_by_echoes(&job->tiling, &walk, first, end, &tally);
    }
    if (job->slab.bypass_cache)
        job->slab.kernels->fence();
    job->outcomes[part] = (outcome){tally, !done};
}

/* Of an element, in those of the cheapest work. */
static int64_t cost_of_applying(const task *job) {
    const int64_t passes = job->slab.plan->job.measure ? 3 : 1;
    return job->tiling.precision->bytes == sizeof(double) ? 4 * passes : passes;
}

static bool run_parts(task *job, int64_t first, int64_t end, qd_executor *executor, qd_tally *tally) {
    job->first = first;
    job->end = end;
    job->parts = qd_parts_of((end - first) * (job->parts_compute_scales ? job->cost : cost_of_applying(job)));
    qd_split(executor, job->parts, run_part, job);
    for (size_t part = 0; part < job->parts; part++) {
        const outcome *result = &job->outcomes[part];
        if (result->failed)
            return false;
        tally->clipped += result->tally.clipped;
        tally->signal += result->tally.signal;
        tally->noise += result->tally.noise;
    }
    return true;
}

/* A band that is worth several parts takes two passes, each on all the threads. */
static bool run_long_bands(task *job, const qd_slab *slab, qd_tally *tally) {
    for (int64_t first = slab->first, end; first < slab->end; first = end) {
        end = qd_plan_cut_after(slab->plan, first + 1);
        if (!compute(job, slab, first, end, nullptr) || !run_parts(job, first, end, slab->executor, tally))
            return false;
    }
    return true;
}

static int streams_of(const qd_slab *slab, const qd_arithmetic *how) {
    const qd_job *job = &slab->plan->job;
    const bool is_large = qd_dtype_bytes(job->dtype, slab->end - slab->first) > STREAMS_ABOVE;
    return is_large && job->direction == QD_QUANTIZE && !job->measure && qd_takes_streams(how) ? QD_STREAMS
                                                                                               : 1;
}

static bool run_slab(const qd_slab *slab, qd_tally *tally) {
    const qd_plan *plan = slab->plan;
    task job;
    job.slab = *slab;
    job.slab.executor = nullptr;
    job.how = arithmetic_of(plan);
    const bool fits_f32 =
        job.how.real != QD_F64 && job.how.code_bits <= 16 && plan->params.storage.bits <= 16;
    job.tiling = (qd_tiling){&job.slab, &job.how, fits_f32 ? &slab->kernels->f32 : &slab->kernels->f64,
                             streams_of(slab, &job.how)};

    job.slab.bypass_cache = !plan->job.measure &&
                            qd_dtype_bytes(plan->output_dtype, slab->end - slab->first) >= BYPASS_CACHE_FROM;
    if (plan->searches)
        job.schedule = qd_mse_schedule(plan);
    job.cost = cost_of_applying(&job) + (plan->searches ? QD_SEARCH_COST : 0);
    const bool has_long_bands =
        plan->computes_scales && qd_parts_of(qd_layout_band(&plan->layout) * job.cost) > 1;
    job.parts_compute_scales = plan->computes_scales && !has_long_bands;
    return has_long_bands ? run_long_bands(&job, slab, tally)
                          : run_parts(&job, slab->first, slab->end, slab->executor, tally);
}

static bool is_bad(const qd_plan *plan, const qd_storage *type, double value) {
    if (plan->job.direction == QD_DEQUANTIZE)
        return value < (double)type->min || value > (double)type->max;
    return isnan(value) ? !plan->job.nan_is_zero : isinf(value) && plan->computes_scales;
}

/* Kernels say only that something is wrong, so the first bad element is found here, whichever thread met one.
 */
static int64_t find_bad_element(const qd_slab *slab, const qd_storage *type) {
    double values[256];
    for (int64_t first = 0; first < slab->end - slab->first; first += QD_COUNT(values)) {
        const int64_t count = QD_MIN(slab->end - slab->first - first, (int64_t)QD_COUNT(values));
        slab->kernels->read_doubles(slab->plan->job.dtype, slab->input, first, count, values);
        for (int64_t i = 0; i < count; i++)
            if (is_bad(slab->plan, type, values[i]))
                return first + i;
    }
    return -1;
}

static qd_code refuse_input(const qd_slab *slab, qd_error *error) {
    const qd_job *job = &slab->plan->job;
    const qd_storage type = qd_storage_type(&slab->plan->params.storage);
    const int64_t offset = find_bad_element(slab, &type), index = slab->first + offset;
    if (offset < 0)
        return qd_invalid(error, "the input changed while it was being read");
    const qd_label value = qd_element_text(job->dtype, slab->input, offset);
    if (job->direction == QD_DEQUANTIZE)
        return qd_invalid(
            error, "the code at index %" PRId64 " is %s; for %s it must be from %" PRId64 " to %" PRId64,
            index, value.text, qd_storage_text(&type).text, type.min, type.max);
    if (isnan(qd_element(job->dtype, slab->input, offset)))
        return qd_invalid(
            error, "the value at index %" PRId64 " is NaN; mend it, or set nan to \"zero\" to treat it as 0",
            index);
    return qd_invalid(error,
                      "the value at index %" PRId64
                      " is %s; a scheme needs finite values, but given params saturate it",
                      index, value.text);
}

static qd_code check_slab(const qd_plan *plan, int64_t first, int64_t end, qd_error *error) {
    if (first > end || qd_plan_cut_before(plan, first) != first || qd_plan_cut_before(plan, end) != end)
        return qd_invalid(error,
                          "the slab from %" PRId64 " up to %" PRId64
                          " must start and end where qd_plan_cut_before does",
                          first, end);
    if (plan->computes_scales && plan->params.count > 0 &&
        !(plan->params.scales.data && plan->params.zero_points.data))
        return qd_invalid(error, "a scheme's plan needs room for scales and zero points; call qd_plan_bind");
    return QD_OK;
}

qd_code qd_plan_run(const qd_plan *plan, int64_t first, int64_t end, const void *input, void *output,
                    qd_executor *executor, qd_tally *tally, qd_error *error) {
    QD_TRY(check_slab(plan, first, end, error));
    const qd_slab slab = {plan, qd_kernels_in_use(), first, end, input, output, .executor = executor};
    if (plan->count == 0 && plan->computes_scales)
        qd_minmax_of_nothing(&slab);
    if (first < end && !run_slab(&slab, tally))
        return refuse_input(&slab, error);
    return QD_OK;
}

double qd_tally_sqnr_db(const qd_tally *tally) {
    return tally->noise == 0 ? INFINITY : (double)(10 * (log10l(tally->signal) - log10l(tally->noise)));
}
