/* Runs an operation in this process, as the daemon would but with no models. */
#pragma once

#include "cli/cli.h"
#include "service/call.h"

/* Starts a worker for each processor, with the kernels that QUANTD_ISA allows. They end with the arena. */
qd_code qd_local_workers(qd_cli *cli, qd_executor **executor);

/* Starts a call of the command's operation, which is closed with the arena.
 * A reply too large for memory waits in `spool_directory`. */
qd_code qd_local_call(qd_cli *cli, const qd_envelope *envelope, const char *spool_directory, qd_call **call);

/* Passes on the outcome of a step of the call: QD_TRY(qd_local_step(cli, call, qd_call_run(call))). */
qd_code qd_local_step(qd_cli *cli, const qd_call *call, qd_code outcome);
