/* One version of a model, compiled for look-up. It never changes, so any number of threads may read it. */
#pragma once

#include "formats/names.h"
#include "quantd/v1/models.pb-c.h"

#include <quantd/mlir.h>

typedef struct qd_model qd_model;

const char *qd_model_id(const qd_model *model); /* "resnet@3" */
int64_t qd_model_version(const qd_model *model);
qd_profile qd_model_profile(const qd_model *model);

/* A copy of the document as it was stored. */
qd_code qd_model_document(const qd_model *model, qd_arena *arena, Quantd__V1__Model **document,
                          qd_error *error);

/* A name that is found has one of `skip`, `params` and `scheme`. They last as long as the model and the
 * arena.
 */
typedef struct {
    bool found;
    bool skip;
    const qd_params *params; /* `expressed` is QD_NO_DTYPE unless a `type` states it */
    const qd_scheme *scheme;
    const qd_mlir_type *type;                 /* holds `params` */
    const Quantd__V1__Scheme *scheme_message; /* states `scheme` */
    Quantd__V1__Params *params_message;       /* states `params`, where that has been worked out */
    char *type_text;                          /* goes with it */
    size_t entry, pin;                        /* indexes in the document, or QD_NO_INDEX */
} qd_resolution;

/* Fills one result for each name. Unless `allow_missing`, names that are not found are listed in the error.
 */
qd_code qd_model_resolve(const qd_model *model, const char *const *names, size_t count, bool allow_missing,
                         qd_arena *arena, qd_resolution *results, qd_error *error);

/* The results as messages of the API, with null for each name that was not found. */
qd_code qd_describe_resolutions(const qd_model *model, const char *const *names, qd_resolution *results,
                                size_t count, qd_arena *arena, Quantd__V1__ResolvedTensor **messages,
                                qd_error *error);
