/* Gathers the summaries of one Observe or Merge into a batch for the store. It lives in the request's arena.
 */
#pragma once

#include "calibration/summaries.h"

typedef struct qd_gathering qd_gathering;

/* Makes room for `most` summaries. */
qd_code qd_gathering_new(const char *calibration, const char *batch_id, size_t most, qd_arena *arena,
                         qd_error *error, qd_gathering **gathering);

/* Copies the summary, but not the name. Summaries of one name add up. */
qd_code qd_gather(qd_gathering *gathering, const char *name, const qd_summary *summary);

/* Describes the batch in the reply, which the store completes. */
qd_code qd_gathering_finish(qd_gathering *gathering, Quantd__V1__BatchResponse *reply, qd_batch **batch);
