/* Quantization parameters, real = scale * (code - zero_point), and the schemes that compute them.
 * The caller owns the arrays that parameters point to. */
#ifndef QUANTD_PARAMS_H
#define QUANTD_PARAMS_H

#include <quantd/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Whose arithmetic is reproduced. */
typedef enum {
    QD_ONNX,
    QD_TORCH,
    QD_TFLITE,
    QD_ONNX_1_31, /* as QD_ONNX, but with the ranges of ONNX Runtime 1.31 and later */
    QD_PROFILE_COUNT
} qd_profile;

QD_API qd_code qd_profile_parse(const char *name, qd_profile *profile, qd_error *error);
QD_API const char *qd_profile_name(qd_profile profile);

typedef enum {
    QD_PER_TENSOR,
    QD_PER_AXIS,
    QD_SUB_CHANNEL
} qd_granularity;

/* Scales and zero points keep the dtype they came in, so that no caller has to copy them. */
typedef struct {
    qd_dtype dtype;
    const void *data; /* at any alignment */
} qd_array;

typedef struct {
    qd_storage storage;
    qd_dtype expressed; /* QD_NO_DTYPE: the real tensor's, or else f32 */
    qd_granularity granularity;
    int axis;             /* per-axis; negative counts from the end */
    qd_shape block_shape; /* sub-channel; 0 is the whole axis */
    qd_shape scale_shape; /* sub-channel; rank 0 when it is left to the tensor */
    int64_t count;        /* of scales, and of zero points */
    qd_array scales;      /* of a real dtype */
    qd_array zero_points; /* of an integer dtype of 8 bits or more; NULL data means zeros */
} qd_params;

QD_API double qd_params_scale(const qd_params *params, int64_t index);
QD_API int64_t qd_params_zero_point(const qd_params *params, int64_t index);

/* Checks what needs no tensor: counts, block sizes, zero points within the storage type, and scales that
 * are finite and above zero once rounded to `precision`, which is QD_F32 or QD_F64. */
QD_API qd_code qd_params_check(const qd_params *params, qd_dtype precision, qd_error *error);

/* Checks the layout against a tensor's shape, makes `axis` non-negative and fills in `scale_shape`. */
QD_API qd_code qd_params_fit(qd_params *params, const qd_shape *shape, qd_error *error);

/* How a block's values give its scale and zero point. */
typedef enum {
    QD_MINMAX, /* the profile's rule, from the least and the greatest */
    QD_MSE     /* a search for the least squared error, which is never above that of QD_MINMAX */
} qd_method;

typedef struct {
    qd_storage storage; /* with the type's own bounds */
    bool symmetric;
    bool narrow_range;
    qd_granularity granularity;
    int axis;           /* per-axis, or the axis that `block_size` groups */
    int64_t block_size; /* sub-channel: above 0, or else `block_shape` applies */
    qd_shape block_shape;
    qd_dtype scale_dtype; /* QD_NO_DTYPE: f32, or f64 for an f64 tensor */
    qd_method method;
} qd_scheme;

/* Checks what needs no tensor. */
QD_API qd_code qd_scheme_check(const qd_scheme *scheme, qd_error *error);

/* The parameters that a scheme gives a tensor, all but the values: both arrays have a dtype and no data.
 * Zero points have the dtype of the unpacked codes, or QD_I8 for an 8-bit float. */
QD_API qd_code qd_scheme_params(const qd_scheme *scheme, qd_profile profile, qd_dtype dtype,
                                const qd_shape *shape, qd_params *params, qd_error *error);

/* The profile's asymmetric rule in f32, from a finite range to a scale and zero point within the bounds. */
QD_API void qd_range_params(qd_profile profile, const qd_storage *storage, float min, float max,
                            double *scale, int64_t *zero_point);

#ifdef __cplusplus
}
#endif
#endif
