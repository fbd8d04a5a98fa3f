/* The report: one page of HTML that has no script and fetches nothing. */
#pragma once

#include "base/buffer.h"
#include "calibration/summaries.h"

qd_code qd_report_write(qd_store *store, const qd_selection *selection, const qd_goal *goal, qd_buffer *page,
                        qd_error *error);
