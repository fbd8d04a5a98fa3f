/* The ways in which one version of a model leads to the next. */
#pragma once

#include "models/registry.h"

/* The argument is the new Quantd__V1__Model. Without pins of its own, it keeps the latest version's. */
qd_edit qd_edit_replace;

/* The argument is a Quantd__V1__Model of named entries. Each takes the place of the entry of its name, or
 * else comes last. Its other fields count only for a first version. */
qd_edit qd_edit_update;

qd_edit qd_edit_force;   /* the argument is a Quantd__V1__ForceRequest */
qd_edit qd_edit_unforce; /* the argument is a Quantd__V1__UnforceRequest */

/* A model's pins as messages, with room for `spare` more after them, or null when there is no room. */
Quantd__V1__Pin **qd_pin_messages(const qd_model *model, size_t spare, qd_arena *arena);
