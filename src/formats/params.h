/* Between the Params and Scheme messages and libquantd's structs. Results may point into their source. */
#pragma once

#include "base/arena.h"
#include "quantd/v1/tensors.pb-c.h"

#include <quantd/mlir.h>

/* An empty name leaves `*dtype` at QD_NO_DTYPE. `field` is named in the error. */
qd_code qd_read_real_dtype(const char *name, const char *field, qd_dtype *dtype, qd_error *error);

/* An empty name leaves `*profile` as it is. */
qd_code qd_read_profile(const char *name, qd_profile *profile, qd_error *error);

/* "zero", or else "error", which is the default. */
qd_code qd_read_nan(const char *name, bool *nan_is_zero, qd_error *error);

/* `codes` is the dtype whose storage type applies when the message names none. Values are not checked. */
qd_code qd_read_params(const Quantd__V1__Params *message, qd_dtype codes, qd_params *params, qd_error *error);

/* Reads and checks a scheme. */
qd_code qd_read_scheme(const Quantd__V1__Scheme *message, qd_scheme *scheme, qd_error *error);

/* Parses MLIR's notation, with the scales and zero points in the arena. */
qd_code qd_read_type(const char *text, qd_arena *arena, qd_mlir_type *type, qd_error *error);

/* The message with every default filled in, or null when there is no room. With `count` 0 it has no values.
 */
Quantd__V1__Params *qd_params_message(const qd_params *params, qd_arena *arena);

/* A verified type as MLIR prints it, or null when there is no room. */
char *qd_type_text(const qd_mlir_type *type, qd_arena *arena);
