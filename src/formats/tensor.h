/* Tensors as operations see them, whatever format they came in, and their form as messages.
 * Everything lives in the request's arena, or in its body. */
#pragma once

#include "formats/json.h"
#include "formats/params.h"
#include "runtime/spool.h"

constexpr int QD_MAX_TENSORS = 1 << 18;
constexpr int QD_MAX_SCALES_WHEN_EMPTY = 1 << 20; /* an empty tensor can ask for any number in a few bytes */

typedef struct {
    const char *name;
    qd_dtype dtype;
    bool as_values; /* a list of numbers in a message, rather than bytes */
    qd_shape shape;
    qd_params *params;                       /* its own, or null */
    qd_piece data;                           /* empty in a tensor file that is being read */
    const Quantd__V1__Span *shared, *output; /* or null; service/spans.h finds their bytes */
    void *output_bytes;
    /* The rest is for replies. */
    qd_dtype scale_dtype; /* that a file stores the scales in */
    bool is_measured;
    int64_t clipped;
    double sqnr_db;
} qd_tensor;

typedef struct {
    qd_tensor *items;
    size_t count;
    bool is_checkpoint; /* from safetensors, where only some of the tensors are there to be worked on */
    bool is_quantized;  /* a quantize reply, which states the parameters of every tensor that has any */
    bool has_computed_params;
    json_t *metadata; /* a safetensors file's own, or null */
    const char *model, *profile;
} qd_tensors;

/* Room for `count` tensors, all zeros. */
qd_code qd_tensors_init(qd_tensors *tensors, size_t count, qd_arena *arena, qd_error *error);

size_t qd_tensor_bytes(const qd_tensor *tensor);

/* Reads the name, dtype, shape and params of a message. */
qd_code qd_tensor_describe(const Quantd__V1__Tensor *message, qd_arena *arena, qd_tensor *tensor,
                           qd_error *error);

/* Reads messages whole. */
qd_code qd_tensors_read(Quantd__V1__Tensor *const *messages, size_t count, qd_arena *arena,
                        qd_tensors *tensors, qd_error *error);

/* Fills an empty message. Without `whole` it leaves out the elements, scales and zero points. */
qd_code qd_tensor_write(const qd_tensor *tensor, bool whole, qd_arena *arena, Quantd__V1__Tensor *message,
                        qd_error *error);
