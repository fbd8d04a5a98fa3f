/* What two models say differently, tensor by tensor. */
#pragma once

#include "models/model.h"

/* A bit for each way in which two found resolutions differ; 0 if they quantize alike. */
unsigned qd_differences(const qd_resolution *before, const qd_resolution *after);

/* Fills in `changes`: the names that either document mentions, and then its regexes. */
qd_code qd_model_diff(const qd_model *before, const qd_model *after, qd_arena *arena,
                      Quantd__V1__DiffResponse *reply, qd_error *error);
