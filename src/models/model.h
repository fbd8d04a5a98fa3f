/* One version of a model, compiled for look-up. It never changes, so any number of threads may read it. */
#pragma once

#include "base/arena.h"

#include <quantd/params.h>

typedef struct qd_model qd_model;

const char *qd_model_id(const qd_model *model); /* "resnet@3" */
qd_profile qd_model_profile(const qd_model *model);

/* A name that is found has one of `skip`, `params` and `scheme`. They last as long as the model and the
 * arena. */
typedef struct {
    bool found;
    bool skip;
    const qd_params *params; /* `expressed` is QD_NO_DTYPE unless a `type` states it */
    const qd_scheme *scheme;
} qd_resolution;

/* Fills one result for each name. Unless `allow_missing`, names that are not found are listed in the error.
 */
qd_code qd_model_resolve(const qd_model *model, const char *const *names, size_t count, bool allow_missing,
                         qd_arena *arena, qd_resolution *results, qd_error *error);
