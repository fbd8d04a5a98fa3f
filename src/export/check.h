/* CheckModel: a model against the tensors that it is meant for, and against a runtime. */
#pragma once

#include "models/model.h"

/* Fills in `problems`, those of each tensor in turn and then the dead entries, and `tensors_checked`. */
qd_code qd_model_check(const qd_model *model, const Quantd__V1__CheckModelRequest *request, qd_arena *arena,
                       Quantd__V1__CheckModelResponse *reply, qd_error *error);
