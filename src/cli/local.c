#include "cli/local.h"

#include "runtime/machine.h"

#include "formats/message_limits.h"
#include "runtime/memory.h"
#include "runtime/workers.h"

#include <signal.h>
#include <stdlib.h>

typedef struct {
    qd_memory memory;
    Quantd__V1__Limits limits;
    qd_service service;
    qd_call call;
} engine;

static void stop(void *object) {
    engine *self = object;
    qd_call_close(&self->call);
    qd_memory_close(&self->memory);
}

qd_code qd_local_step(qd_cli *cli, const qd_call *call, qd_code outcome) {
    if (outcome != QD_OK)
        *cli->error = call->context.error;
    return outcome;
}

static void stop_workers(void *workers) {
    qd_workers_stop(workers);
}

qd_code qd_local_workers(qd_cli *cli, qd_executor **executor) {
    const char *isa = getenv("QUANTD_ISA");
    if (isa && *isa)
        QD_TRY_IN(qd_isa_cap(isa, cli->error), cli->error, "QUANTD_ISA");
    qd_workers *workers = QD_NEW(cli->arena, qd_workers, 1);
    if (!workers)
        return qd_cli_no_room(cli);
    /* Signals go to the main thread, so that it makes no file while their handler removes the others. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    const qd_code code = qd_workers_start(workers, qd_default_workers(), cli->error);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    QD_TRY(code);
    *executor = &workers->executor;
    return qd_arena_defer(cli->arena, stop_workers, workers) ? QD_OK : qd_cli_no_room(cli);
}

qd_code qd_local_call(qd_cli *cli, const qd_envelope *envelope, const char *spool_directory, qd_call **call) {
    qd_executor *executor;
    QD_TRY(qd_local_workers(cli, &executor));
    engine *self = QD_NEW(cli->arena, engine, 1);
    if (!self)
        return qd_cli_no_room(cli);
    self->limits.max_message_bytes = QD_MAX_MESSAGE_BYTES;
    self->limits.max_file_bytes = INT64_MAX;
    self->service = (qd_service){.memory = &self->memory,
                                 .executor = executor,
                                 .spool_directory = spool_directory,
                                 .limits = &self->limits};
    qd_memory_init(&self->memory, qd_default_budget());
    if (!qd_arena_defer(cli->arena, stop, self))
        return qd_cli_no_room(cli);
    *call = &self->call;
    return qd_local_step(cli, *call, qd_call_init(*call, &self->service, cli->operation, envelope));
}
