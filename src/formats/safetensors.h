/* What the safetensors reader and writer share. A tensor `w` with parameters is stored as `w`, `w_scale` and
 * `w_zero_point`. One metadata entry holds the rest: the JSON of a QuantizeResponse without those arrays. */
#pragma once

#include "formats/tensor_file.h"

#define QD_METADATA "__metadata__"
#define QD_PARAMS_KEY "quantd.v1"
#define QD_SCALE_SUFFIX "_scale"
#define QD_ZERO_POINT_SUFFIX "_zero_point"

enum {
    QD_SAFETENSORS_PREFIX = 8
};

/* "F32". Packed codes are "U8". */
const char *qd_safetensors_dtype(qd_dtype dtype);

qd_code qd_safetensors_write(const qd_tensors *tensors, qd_arena *arena, qd_body *body, qd_error *error);
