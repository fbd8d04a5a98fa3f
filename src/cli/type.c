/* quantd type */
#include "cli/commands.h"
#include "cli/input.h"
#include "cli/local.h"
#include "cli/print.h"
#include "formats/fields.h"

static qd_code read_text(qd_cli *cli, const char **text) {
    qd_buffer bytes;
    QD_TRY(qd_input_read(cli, "-", &bytes));
    *text = bytes.data;
    qd_reader reader = {.arena = cli->arena, .error = cli->error};
    QD_TRY(qd_reader_open_text(&reader, text, &bytes.size));
    return qd_check_string(&reader, nullptr, nullptr, *text, bytes.size);
}

qd_code qd_run_type(qd_cli *cli) {
    const char *text = cli->operands[0], *shape = qd_flag_value(cli, "shape");
    if (strcmp(text, "-") == 0)
        QD_TRY(read_text(cli, &text));
    qd_call *call;
    QD_TRY(qd_local_call(cli, &(qd_envelope){.reply = &qd_media_types[QD_MEDIA_PROTO]}, nullptr, &call));
    QD_TRY(qd_local_step(cli, call, qd_call_set(call, "type", text)));
    if (shape)
        QD_TRY(qd_local_step(cli, call, qd_call_set(call, "shape", shape)));
    QD_TRY(qd_local_step(cli, call, qd_call_read(call, nullptr, 0)));
    QD_TRY(qd_local_step(cli, call, qd_call_run(call)));
    const Quantd__V1__CheckTypeResponse *reply = (Quantd__V1__CheckTypeResponse *)call->reply;
    return qd_wants_json(cli) ? qd_print_json(cli, reply) : qd_say(cli, "%s", reply->type);
}
