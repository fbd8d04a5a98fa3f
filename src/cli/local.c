#include "cli/local.h"

#include "runtime/machine.h"

#include "formats/message_limits.h"
#include "runtime/memory.h"
#include "runtime/workers.h"

#include <stdlib.h>

typedef struct {
    qd_memory memory;
    qd_workers workers;
    Quantd__V1__Limits limits;
    qd_service service;
    qd_call call;
} engine;

static void stop(void *object) {
    engine *self = object;
    qd_call_close(&self->call);
    qd_workers_stop(&self->workers);
    qd_memory_close(&self->memory);
}

qd_code qd_local_step(qd_cli *cli, const qd_call *call, qd_code outcome) {
    if (outcome != QD_OK)
        *cli->error = call->context.error;
    return outcome;
}

qd_code qd_local_call(qd_cli *cli, const qd_envelope *envelope, const char *spool_directory, qd_call **call) {
    const char *isa = getenv("QUANTD_ISA");
    if (isa && *isa)
        QD_TRY_IN(qd_isa_cap(isa, cli->error), cli->error, "QUANTD_ISA");
    engine *self = QD_NEW(cli->arena, engine, 1);
    if (!self)
        return qd_cli_no_room(cli);
    self->limits.max_message_bytes = QD_MAX_MESSAGE_BYTES;
    self->limits.max_file_bytes = INT64_MAX;
    self->service = (qd_service){.memory = &self->memory,
                                 .executor = &self->workers.executor,
                                 .spool_directory = spool_directory,
                                 .limits = &self->limits};
    QD_TRY(qd_workers_start(&self->workers, qd_default_workers(), cli->error));
    qd_memory_init(&self->memory, qd_default_budget());
    if (!qd_arena_defer(cli->arena, stop, self))
        return qd_cli_no_room(cli);
    *call = &self->call;
    return qd_local_step(cli, *call, qd_call_init(*call, &self->service, cli->operation, envelope));
}
