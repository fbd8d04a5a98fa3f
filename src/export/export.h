/* A model as a file that another tool loads. */
#pragma once

#include "models/model.h"

/* Fills in `content_type` and `data`, or refuses with a line for each thing that the format cannot hold. */
qd_code qd_model_export(const qd_model *model, const Quantd__V1__ExportRequest *request, qd_arena *arena,
                        Quantd__V1__ExportResponse *reply, qd_error *error);

/* Whether a format is a message, which may be written in binary, text or JSON. */
bool qd_export_has_encodings(const char *format);
