#include <quantd/quantize.h>

#include "base/fail.h"
#include "quant/layout.h"
#include "quant/params.h"

static qd_code check_job(const qd_job *job, qd_error *error) {
    const qd_dtype_traits *input = qd_traits(job->dtype);
    qd_shape shape;
    QD_TRY(qd_shape_init(&shape, job->shape.dims, (size_t)job->shape.rank, error));
    if (job->direction != QD_DEQUANTIZE) {
        if (!input->is_real)
            return qd_invalid(error, "dtype is %s; only f64, f32, f16 and bf16 can be quantized",
                              input->name);
        if (!job->params == !job->scheme)
            return qd_invalid(error, "give exactly one of params and scheme");
        return QD_OK;
    }
    if (!input->is_code)
        return qd_invalid(error,
                          "dtype is %s; only integers of up to 32 bits and 8-bit floats can be dequantized",
                          input->name);
    if (!job->params || job->scheme)
        return qd_invalid(error, "dequantize needs params; a scheme cannot compute them from codes");
    return qd_real_check(job->output_dtype, "output_dtype", error);
}

static qd_code check_codes(qd_dtype codes, const qd_storage *storage, qd_error *error) {
    if ((qd_traits(codes)->is_float || qd_traits(storage->dtype)->is_float) && codes != storage->dtype)
        return qd_invalid(error, "dtype is %s, but storage is %s, whose codes have the dtype %s",
                          qd_traits(codes)->name, qd_storage_text(storage).text,
                          qd_traits(storage->dtype)->name);
    return QD_OK;
}

/* The dtype of the input or output that is not codes. */
static qd_dtype real_dtype(const qd_job *job) {
    if (job->direction != QD_DEQUANTIZE)
        return job->dtype;
    if (job->output_dtype)
        return job->output_dtype;
    return job->params->expressed ? job->params->expressed : QD_F32;
}

static qd_code take_params(qd_params *params, const qd_job *job, qd_error *error) {
    *params = *job->params;
    if (!params->expressed)
        params->expressed = real_dtype(job);
    QD_TRY(qd_params_check(params, real_dtype(job) == QD_F64 ? QD_F64 : QD_F32, error));
    if (job->direction == QD_DEQUANTIZE)
        QD_TRY(check_codes(job->dtype, &params->storage, error));
    return qd_params_fit(params, &job->shape, error);
}

static qd_dtype codes_dtype(const qd_storage *storage, bool packed) {
    const bool is_signed = qd_traits(storage->dtype)->is_signed;
    if (packed && storage->bits == 2)
        return is_signed ? QD_I2 : QD_U2;
    if (packed && storage->bits == 4)
        return is_signed ? QD_I4 : QD_U4;
    return storage->dtype;
}

qd_code qd_plan_init(qd_plan *plan, const qd_job *job, qd_error *error) {
    QD_TRY(check_job(job, error));
    qd_params *params = &plan->params;
    QD_TRY(job->scheme ? qd_scheme_params(job->scheme, job->profile, job->dtype, &job->shape, params, error)
                       : take_params(params, job, error));
    plan->output_dtype =
        job->direction == QD_QUANTIZE ? codes_dtype(&params->storage, job->packed) : real_dtype(job);
    plan->count = qd_shape_count(&job->shape);
    plan->computes_scales = job->scheme != nullptr;
    plan->symmetric = job->scheme && (job->scheme->symmetric || qd_traits(params->storage.dtype)->is_float);
    /* The search's f32 cannot tell the steps of wider codes apart. */
    plan->searches = job->scheme && job->scheme->method == QD_MSE && params->storage.bits <= 16;
    plan->job = *job;
    plan->job.params = nullptr;
    plan->job.scheme = nullptr;
    if (plan->count > 0)
        qd_layout_init(&plan->layout, params, &job->shape);
    return QD_OK;
}

void qd_plan_bind(qd_plan *plan, void *scales, void *zero_points) {
    plan->params.scales.data = scales;
    plan->params.zero_points.data = zero_points;
}

static int elements_in_a_byte(const qd_plan *plan) {
    return 8 / QD_MIN(QD_MIN(qd_traits(plan->job.dtype)->bits, qd_traits(plan->output_dtype)->bits), 8);
}

int64_t qd_plan_cut_before(const qd_plan *plan, int64_t index) {
    if (index <= 0 || index >= plan->count)
        return index <= 0 ? 0 : plan->count;
    const int multiple = elements_in_a_byte(plan);
    return plan->computes_scales ? qd_layout_edge_before(&plan->layout, index, multiple)
                                 : index - index % multiple;
}

int64_t qd_plan_cut_after(const qd_plan *plan, int64_t index) {
    if (index <= 0 || index >= plan->count)
        return index <= 0 ? 0 : plan->count;
    const int multiple = elements_in_a_byte(plan);
    return plan->computes_scales ? qd_layout_edge_after(&plan->layout, index, multiple)
                                 : QD_MIN(qd_divide_up(index, multiple) * multiple, plan->count);
}
