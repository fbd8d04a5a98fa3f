/* Decides what applies to each tensor of a quantize or dequantize request: its own parameters, the request's,
 * a scheme, its entry in a model, or nothing. */
#pragma once

#include "service/operation.h"

/* The fields that those requests share. */
typedef struct {
    qd_direction direction;
    const Quantd__V1__Params *params;
    const char *type;
    const Quantd__V1__Scheme *scheme;
    const char *model;
    const char *profile;
    bool allow_missing;
} qd_sources;

/* With neither, the tensor passes through unchanged. */
typedef struct {
    const qd_params *params;
    const qd_scheme *scheme;
} qd_treatment;

typedef struct {
    qd_treatment *items; /* one for each tensor */
    qd_profile profile;
    const char *model; /* the exact version, or "" */
} qd_rules;

qd_code qd_rules_decide(qd_context *context, const qd_sources *sources, const qd_tensors *tensors,
                        qd_rules *rules);
