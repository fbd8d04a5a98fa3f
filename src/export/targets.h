/* The runtimes that a model can be checked against, and what each of them can run. */
#pragma once

#include "models/compiled.h"

typedef struct qd_target qd_target;

qd_code qd_target_find(const char *name, const qd_target **target, qd_error *error);

/* One tensor's parameters, or what its scheme will make of it. */
typedef struct {
    const char *name;        /* empty for a regex entry */
    qd_params params;        /* fitted to `shape` if there is one; a scheme's have no values */
    const qd_scheme *scheme; /* or null */
    const qd_shape *shape;   /* or null */
    bool is_weight;          /* of a bias_of entry */
} qd_subject;

/* For each entry, whether it is the weight of a bias_of entry. null when there is no room. */
bool *qd_find_weights(const qd_model *model, qd_arena *arena);

/* Fails on bounds within the type's own. Giving up the lowest code passes: symmetric weights never reach it.
 */
qd_code qd_need_full_range(const qd_storage *storage, qd_error *error);

/* Fails with the first reason why the target could not run it. */
qd_code qd_target_check(const qd_target *target, const qd_subject *subject, qd_error *error);
