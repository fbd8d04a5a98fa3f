/* Moves one tensor at a time from file to file, on all threads and in a fixed amount of memory. The tensor is
 * cut into strips that fit the cache, and each thread reads, quantizes and writes its own. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "formats/safetensors.h"

constexpr int QD_STREAM_BYTES = 96 << 20;
constexpr int QD_FEW_PARAMS_BYTES = 1 << 20;

typedef struct qd_stream {
    qd_executor *executor;
    char *room;       /* QD_STREAM_BYTES, of which only what is needed is ever touched */
    char *few_params; /* QD_FEW_PARAMS_BYTES, which spare a small tensor the cost of a mapping */
    const qd_file *input, *output;
    void (*advance)(struct qd_stream *stream, size_t bytes); /* of input; on the caller's thread */
    qd_error *error;
} qd_stream;

qd_code qd_stream_copy(qd_stream *stream, size_t from, size_t to, size_t size);

/* Writes codes, scales and zero points: in the weight's form if it has one, and otherwise as they are. */
qd_code qd_stream_quantize(qd_stream *stream, qd_weight *weight, qd_plan *plan, const qd_places *places);

/* Given scales are stored as they are used, in plain safetensors. */
static inline qd_dtype qd_stored_scale_dtype(const qd_weight *weight, const qd_plan *plan) {
    if (weight->form)
        return weight->dtype;
    return weight->scheme ? plan->params.scales.dtype : weight->dtype == QD_F64 ? QD_F64 : QD_F32;
}

/* envelope.c */

/* For a plan whose scales are each shared by more elements than fit in memory: computes them in a pass of its
 * own, into the bound arrays, and makes it a plan with those as given parameters. */
qd_code qd_stream_solve(qd_stream *stream, const qd_weight *weight, qd_plan *plan);
