/* Scales of blocks that do not fit in memory. minmax looks only at a block's extremes, so the scheme is run
 * on an envelope of two rows: the least and the greatest value of each column. */
#include "checkpoint/stream.h"

#include "quant/layout.h"

#include <inttypes.h>
#include <math.h>

constexpr int READ_AT_ONCE = 16 << 10;
constexpr int MOST_COLUMNS = 1 << 21; /* also of scales */
constexpr int FOLDED_COLUMNS = 256;   /* a single column is folded as this many, which vectorises */

typedef struct {
    qd_stream *stream;
    const qd_weight *weight;
    int64_t columns;
    double *least, *greatest; /* the envelope, which starts at 0 as every range does */
    double *values;
    char *input; /* later the envelope in the tensor's dtype, and then its codes */
} folder;

/* A NaN changes nothing here, and is found when the codes are computed. */
static void fold(const folder *self, const double *values, int64_t column, int64_t count) {
    double *restrict least = self->least + column, *restrict greatest = self->greatest + column;
    for (int64_t index = 0; index < count; index++) {
        least[index] = values[index] < least[index] ? values[index] : least[index];
        greatest[index] = values[index] > greatest[index] ? values[index] : greatest[index];
    }
}

static qd_code fold_band(const folder *self, int64_t first, int64_t end) {
    const qd_stream *stream = self->stream;
    const qd_dtype dtype = self->weight->dtype;
    memset(self->least, 0, 2 * (size_t)self->columns * sizeof(double));
    for (int64_t count; first < end; first += count) {
        count = QD_MIN(end - first, READ_AT_ONCE);
        QD_TRY(qd_file_read(stream->input, self->weight->offset + qd_dtype_bytes(dtype, first), self->input,
                            qd_dtype_bytes(dtype, count), stream->error));
        QD_TRY(qd_convert(dtype, self->input, QD_F64, self->values, count, stream->error));
        for (int64_t index = 0; index < count; index++)
            if (isinf(self->values[index]))
                return qd_invalid(stream->error,
                                  "the value at index %" PRId64 " is infinite; a scheme needs finite values",
                                  first + index);
        for (int64_t done = 0, step; done < count; done += step) {
            const int64_t column = (first + done) % self->columns;
            step = QD_MIN(count - done, self->columns - column);
            fold(self, self->values + done, column, step);
        }
    }
    return QD_OK;
}

/* The envelope has the layout's inner axes, and their blocks. */
static qd_code plan_envelope(const qd_weight *weight, const qd_plan *plan, qd_plan *envelope,
                             qd_error *error) {
    const qd_layout *layout = &plan->layout;
    qd_scheme scheme = *weight->scheme;
    qd_job job = plan->job;
    job.scheme = &scheme;
    job.measure = false;
    job.shape = (qd_shape){layout->rank, {layout->rank == 1 ? 2 * FOLDED_COLUMNS : 2}};
    scheme.granularity = QD_SUB_CHANNEL;
    scheme.block_size = 0;
    scheme.block_shape = (qd_shape){.rank = layout->rank};
    scheme.scale_dtype = plan->params.scales.dtype;
    for (int axis = 1; axis < layout->rank; axis++) {
        job.shape.dims[axis] = layout->axes[axis].size;
        scheme.block_shape.dims[axis] = layout->axes[axis].block;
    }
    return qd_plan_init(envelope, &job, error);
}

static qd_code solve_band(const folder *self, const qd_plan *plan, qd_plan *envelope, int64_t first) {
    const qd_params *params = &plan->params;
    const int64_t scale = qd_layout_scale(&plan->layout, first);
    qd_plan_bind(envelope, (char *)params->scales.data + qd_dtype_bytes(params->scales.dtype, scale),
                 (char *)params->zero_points.data + qd_dtype_bytes(params->zero_points.dtype, scale));
    QD_TRY(qd_convert(QD_F64, self->least, self->weight->dtype, self->input, envelope->count,
                      self->stream->error));
    return qd_plan_run(envelope, 0, envelope->count, self->input, self->least, nullptr, &(qd_tally){},
                       self->stream->error);
}

qd_code qd_stream_solve(qd_stream *stream, const qd_weight *weight, qd_plan *plan) {
    const qd_axis *outer = &plan->layout.axes[0];
    if (weight->scheme->method != QD_MINMAX)
        return qd_fail(stream->error, QD_TOO_LARGE,
                       "the search needs all that shares a scale in %d MiB; use smaller blocks, or minmax",
                       QD_STREAM_BYTES >> 20);
    if (outer->stride > MOST_COLUMNS || plan->params.count > MOST_COLUMNS)
        return qd_fail(
            stream->error, QD_TOO_LARGE,
            "its blocks span more than %d MiB, and it has more than %d columns or scales; use groups "
            "along its last axis",
            QD_STREAM_BYTES >> 20, MOST_COLUMNS);
    qd_plan envelope;
    QD_TRY(plan_envelope(weight, plan, &envelope, stream->error));
    folder self = {stream, weight, envelope.count / 2, .values = (double *)stream->room};
    self.least = self.values + READ_AT_ONCE;
    self.greatest = self.least + self.columns;
    self.input = (char *)(self.greatest + self.columns);
    const int64_t band = outer->block * outer->stride;
    for (int64_t first = 0; first < plan->count; first += band) {
        QD_TRY(fold_band(&self, first, QD_MIN(first + band, plan->count)));
        QD_TRY(solve_band(&self, plan, &envelope, first));
    }
    const qd_params solved = plan->params;
    qd_job job = plan->job;
    job.params = &solved;
    return qd_plan_init(plan, &job, stream->error);
}
