/* Goes through a calibration's stored summaries, a few at a time, and shares the work on them among threads.
 */
#pragma once

#include "calibration/summaries.h"

#include <quantd/quantize.h>

typedef struct {
    qd_store *store;
    qd_executor *executor;
    qd_selection selection;
} qd_reading;

/* One tensor. Its name is in the reader's arena, and the rest lasts until `keep` has returned. */
typedef struct {
    char *name;
    qd_summary summary;
    qd_arena scratch;
    void *result; /* of `work` */
    qd_error error;
} qd_visit;

typedef struct {
    /* Or null. On any thread, so it changes only the visit. */
    qd_code (*work)(const void *argument, qd_visit *visit);
    /* Then in order, on the reader's thread. */
    qd_code (*keep)(void *argument, qd_visit *visit);
    void *argument;
} qd_visitor;

/* It fails at the end if some of the names are unknown. */
qd_code qd_summaries_visit(const qd_reading *reading, const qd_visitor *visitor, qd_arena *arena,
                           qd_error *error);

qd_code qd_summaries_get(const qd_reading *reading, qd_arena *arena,
                         Quantd__V1__GetCalibrationResponse *reply, qd_error *error);
