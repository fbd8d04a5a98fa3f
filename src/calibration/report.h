/* The report: one page of HTML that has no script and fetches nothing. */
#pragma once

#include "base/buffer.h"
#include "calibration/reading.h"

qd_code qd_report_write(const qd_reading *reading, const qd_goal *goal, qd_buffer *page, qd_error *error);
