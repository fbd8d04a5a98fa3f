/* The rules of docs/arithmetic.md, one element at a time. It shares no code with the library, only its enums.
 */
#pragma once

#include <quantd/params.h>

int oracle_bits(qd_dtype dtype);
bool oracle_is_float8(qd_dtype dtype);

/* Elements of any dtype. A float is rounded as it is put. */
double oracle_get(qd_dtype dtype, const void *data, int64_t index);
void oracle_put(qd_dtype dtype, void *data, int64_t index, double value);
double oracle_round(qd_dtype dtype, double value);

typedef struct {
    qd_profile profile;
    qd_dtype real;
    qd_storage storage;
} oracle_rules;

double oracle_quantize(const oracle_rules *rules, double x, double s, double z, int64_t *clipped);
double oracle_dequantize(const oracle_rules *rules, double code, double s, double z);

/* The bounds that a scheme leaves, and the scale and zero point that it gives a range within them. */
qd_storage oracle_bounds(qd_profile profile, const qd_scheme *scheme);
void oracle_solve(const oracle_rules *rules, const qd_scheme *scheme, double least, double greatest,
                  double *s, double *z);
