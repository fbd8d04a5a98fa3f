/* What the formats share that are a JSON object with one member for each tensor, by its exact name. */
#pragma once

#include "export/rows.h"

/* Writes a row's value. The row has f32 parameters, per-tensor or per-axis. */
typedef qd_code qd_member_writer(const qd_export *export, const qd_row *row, const void *options,
                                 qd_buffer *text);

/* Where the model lists its tensors, makes those the rows. Biases are dropped: these tools derive them from
 * their input and weight, as bias_of does. */
qd_code qd_keep_named_rows(qd_export *export);

/* Writes the object, and notes each row that cannot be held. */
qd_code qd_write_named_rows(qd_export *export, qd_member_writer *write, const void *options, qd_buffer *text);

void qd_write_real(qd_buffer *text, double value);
