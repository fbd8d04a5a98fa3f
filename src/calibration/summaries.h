/* Summaries as messages, and as the bytes that are stored: the message in binary, without its name.
 * Equal summaries have equal bytes. Results live in the arena, and may point into their source. */
#pragma once

#include "quantd/v1/calibrations.pb-c.h"
#include "store/calibrations.h"

#include <quantd/summary.h>

qd_code qd_check_calibration_name(const char *name, qd_error *error);

/* Reads and checks a summary that was made elsewhere. */
qd_code qd_summary_read(const Quantd__V1__TensorSummary *message, qd_arena *arena, qd_summary *summary,
                        qd_error *error);

/* Fills in the message's counts, min and max. */
void qd_summary_outline(const qd_summary *summary, Quantd__V1__TensorSummary *message);

/* The bytes are a copy, of just their size. */
qd_code qd_summary_encode(const qd_summary *summary, qd_arena *arena, qd_bytes *bytes, qd_error *error);

/* Reads and checks bytes from the store, which may be damaged. */
qd_code qd_summary_decode(qd_bytes bytes, qd_arena *arena, qd_summary *summary, qd_error *error);

/* Spares the check, which costs more than a sum, for bytes that have not left this process. */
qd_code qd_summary_decode_own(qd_bytes bytes, qd_arena *arena, qd_summary *summary, qd_error *error);

qd_code qd_summaries_add(const qd_summary *first, const qd_summary *second, qd_arena *arena, qd_summary *sum,
                         qd_error *error);
