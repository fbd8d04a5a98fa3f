/* MLIR's rules for one scale, which the parser, the verifier and the printer share. */
#pragma once

#include <quantd/mlir.h>

/* MLIR keeps sub-channel scales in the expressed type, and all others as doubles. */
qd_dtype qd_mlir_scale_dtype(const qd_params *params);

/* To the nearest value of a real dtype, ties to even. */
double qd_mlir_round(double value, qd_dtype dtype);

/* Refuses a scale outside the expressed type's range. `written` is the scale before any rounding. */
qd_code qd_mlir_check_range(double scale, double written, qd_dtype expressed, qd_error *error);
