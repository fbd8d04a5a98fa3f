/* The operations on calibrations. */
#pragma once

#include "service/operation.h"

/* observe.c */
extern const qd_tensor_handler qd_observe_handler;

/* calibrations.c */
qd_handler qd_merge, qd_get_calibration, qd_solve, qd_get_report, qd_delete_calibration;

/* lists.c */
qd_handler qd_list_calibrations;
