/* Parameters in MLIR's notation, `!quant.uniform<i8:f32, 0.5:3>`, read and printed as mlir-opt does. */
#ifndef QUANTD_MLIR_H
#define QUANTD_MLIR_H

#include <quantd/params.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    qd_params params;
    /* Sub-channel axes in the order they were written. With none listed they are printed in rising order. */
    int listed_count;
    int listed_axes[QD_MAX_RANK];
} qd_mlir_type;

/* An upper bound on the number of scales in a text. */
QD_API size_t qd_mlir_scale_bound(const char *text);

/* Parses and verifies a type, alone or as `tensor<8x4x!quant.uniform<...>>`, which is also checked against
 * that shape. `scales` and `zero_points` have room for qd_mlir_scale_bound(text) elements, and the result
 * points to them. An error gives the column. */
QD_API qd_code qd_mlir_parse(const char *text, double *scales, int64_t *zero_points, qd_mlir_type *type,
                             qd_error *error);

/* Checks that MLIR can spell these parameters exactly, and names what it cannot. With a shape, which may be
 * NULL, also applies MLIR's rules for a tensor of that shape, and fits the parameters to it. */
QD_API qd_code qd_mlir_verify(qd_params *params, const qd_shape *shape, qd_error *error);

/* An upper bound on the size of the printed type, with its NUL. */
QD_API size_t qd_mlir_print_bound(const qd_params *params);

/* Prints a type that was parsed or verified, and returns its length. */
QD_API size_t qd_mlir_print(const qd_mlir_type *type, char *text);

#ifdef __cplusplus
}
#endif
#endif
