/* The commands that change a daemon's models. */
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/copies.h"
#include "cli/input.h"
#include "cli/print.h"

static qd_code show_version(qd_cli *cli, const Quantd__V1__WriteModelResponse *reply) {
    if (qd_wants_json(cli))
        return qd_print_json(cli, reply);
    return qd_say(cli, "The latest version is %s, with %zu pin%s.", reply->model, reply->n_forced,
                  qd_plural(reply->n_forced));
}

qd_code qd_run_put(qd_cli *cli) {
    Quantd__V1__PutModelRequest *request;
    Quantd__V1__WriteModelResponse *reply;
    const qd_media *media;
    ProtobufCMessage *document;
    QD_TRY(qd_make_request(cli, &request));
    QD_TRY(qd_document_format(cli, cli->operands[1], &media));
    QD_TRY(qd_input_message(cli, cli->operands[1], media, &quantd__v1__model__descriptor, &document));
    request->document = (Quantd__V1__Model *)document;
    QD_TRY(qd_ask(cli, request, &reply));
    return show_version(cli, reply);
}

static qd_code read_pins(qd_cli *cli, qd_forcing *forcing) {
    const size_t count = cli->operand_count - 1;
    if (count == 0 || count % 3 != 0)
        return qd_misuse(cli, "give TENSOR SCALE ZERO_POINT for each pin, or a file");
    if (qd_flag_value(cli, "workflow") || qd_flag_value(cli, "step"))
        return qd_misuse(cli, "--workflow and --step apply only to a file");
    for (char **at = cli->operands + 1; at < cli->operands + cli->operand_count; at += 3) {
        const qd_code code = qd_forcing_add_pin(cli, forcing, at[0], at[1], at[2]);
        if (code != QD_OK) {
            cli->status = QD_EXIT_USAGE;
            return code;
        }
    }
    return QD_OK;
}

qd_code qd_run_force(qd_cli *cli) {
    const char *path = qd_flag_value(cli, "file");
    if (path && cli->operand_count > 1)
        return qd_misuse(cli, "give either pins or one file");
    if (cli->operand_count == 2)
        path = cli->operands[1];
    qd_forcing forcing = {.pins.arena = cli->arena, .copies.arena = cli->arena};
    QD_TRY(path ? qd_read_workflow(cli, path, &forcing) : read_pins(cli, &forcing));

    Quantd__V1__ForceRequest *request;
    Quantd__V1__WriteModelResponse *reply;
    QD_TRY(qd_make_request(cli, &request));
    request->tensors = (Quantd__V1__Pin **)forcing.pins.data;
    request->n_tensors = forcing.pins.size / sizeof(Quantd__V1__Pin *);
    const size_t copies = forcing.copies.size / sizeof(qd_copy);
    QD_TRY(copies ? qd_force_and_copy(cli, request, (qd_copy *)forcing.copies.data, copies, &reply)
                  : qd_ask(cli, request, &reply));
    return show_version(cli, reply);
}

qd_code qd_run_unforce(qd_cli *cli) {
    Quantd__V1__WriteModelResponse *reply;
    QD_TRY(qd_ask(cli, nullptr, &reply));
    return show_version(cli, reply);
}

qd_code qd_run_label(qd_cli *cli) {
    Quantd__V1__SetLabelResponse *reply;
    QD_TRY(qd_ask(cli, nullptr, &reply));
    return qd_wants_json(cli) ? qd_print_json(cli, reply)
                              : qd_say(cli, "The label %s is on %s.", reply->label, reply->model);
}

qd_code qd_run_unlabel(qd_cli *cli) {
    ProtobufCMessage *reply;
    QD_TRY(qd_ask(cli, nullptr, &reply));
    return qd_wants_json(cli) ? qd_print_json(cli, reply)
                              : qd_say(cli, "%s has no label %s now.", cli->operands[0], cli->operands[1]);
}

qd_code qd_run_delete(qd_cli *cli) {
    ProtobufCMessage *reply;
    QD_TRY(qd_ask(cli, nullptr, &reply));
    return qd_wants_json(cli) ? qd_print_json(cli, reply) : qd_say(cli, "Deleted %s.", cli->operands[0]);
}
