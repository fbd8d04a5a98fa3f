/* The operator's commands. */
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/print.h"
#include "formats/fields.h"
#include "server/server.h"
#include "store/backup.h"
#include "store/transfer.h"

static qd_code load_settings(qd_cli *cli, size_t count, char *const *arguments, qd_config *config) {
    const qd_code code = qd_config_load(config, (int)count, arguments, cli->arena, cli->error);
    if (code != QD_OK)
        cli->status = QD_EXIT_USAGE;
    return code;
}

qd_code qd_run_serve(qd_cli *cli) {
    qd_config config;
    QD_TRY(load_settings(cli, cli->operand_count, cli->operands, &config));
    const qd_code code = qd_serve(&config, cli->error);
    cli->status = code == QD_OK ? QD_EXIT_OK : QD_EXIT_FAILED;
    return code;
}

qd_code qd_run_config_check(qd_cli *cli) {
    qd_config config;
    QD_TRY(load_settings(cli, cli->operand_count, cli->operands, &config));
    const qd_code code = qd_serve_check(&config, cli->error);
    if (code == QD_OK)
        return qd_say(cli, "The settings are valid.");
    cli->status = QD_EXIT_USAGE;
    return code;
}

qd_code qd_run_health(qd_cli *cli) {
    qd_client *client;
    QD_TRY(qd_client_open(cli, &client));
    QD_TRY(qd_client_probe(client, "/readyz"));
    return qd_say(cli, "ready");
}

static void add_rows(qd_table *table, const ProtobufCMessage *message) {
    for (unsigned index = 0; message && index < message->descriptor->n_fields; index++) {
        const qd_field *field = &message->descriptor->fields[index];
        if (field->type == PROTOBUF_C_TYPE_MESSAGE)
            continue;
        qd_buffer_text(qd_table_cell(table), field->name);
        qd_write_field(qd_table_cell(table), message, field);
    }
}

qd_code qd_run_info(qd_cli *cli) {
    Quantd__V1__GetInfoResponse *info;
    QD_TRY(qd_ask(cli, nullptr, &info));
    if (qd_wants_json(cli))
        return qd_print_json(cli, info);
    qd_table table = qd_table_new(cli, "NAME VALUE");
    add_rows(&table, &info->base);
    add_rows(&table, (const ProtobufCMessage *)info->limits);
    return qd_table_print(cli, &table);
}

/* For a command whose flags are some of the daemon's settings. */
static qd_code load_given_settings(qd_cli *cli, qd_config *config) {
    char **settings = QD_NEW(cli->arena, char *, cli->given_count);
    if (!settings)
        return qd_cli_no_room(cli);
    for (size_t index = 0; index < cli->given_count; index++) {
        const qd_given *given = &cli->given[index];
        settings[index] = qd_sprintf(cli->arena, "--%s=%s", given->flag->name, given->value);
        if (!settings[index])
            return qd_cli_no_room(cli);
    }
    return load_settings(cli, cli->given_count, settings, config);
}

qd_code qd_run_migrate(qd_cli *cli) {
    qd_config config;
    QD_TRY(load_given_settings(cli, &config));
    if (!config.database)
        return qd_misuse(cli, "there is no database to move to; give --database or QUANTD_DATABASE");
    int64_t rows;
    QD_TRY(qd_store_transfer(config.data_dir, config.database, cli->arena, &rows, cli->error));
    return qd_say(cli, "Copied the store in %s to the database: %zu row%s.", config.data_dir, (size_t)rows,
                  qd_plural((size_t)rows));
}

qd_code qd_run_backup(qd_cli *cli) {
    qd_config config;
    qd_output *output;
    QD_TRY(load_given_settings(cli, &config));
    if (config.database)
        return qd_fail(cli->error, QD_FAILED_PRECONDITION,
                       "the store is in PostgreSQL; back it up with `pg_dump --format=custom`, which also "
                       "works while daemons run");
    QD_TRY(qd_output_open(cli, cli->operands[0], QD_NEW_PRIVATE, &output));
    QD_TRY(qd_store_backup(config.data_dir, output->temporary, cli->arena, cli->error));
    QD_TRY(qd_output_commit(cli, output));
    return qd_say(cli, "Copied the store in %s to %s.", config.data_dir, output->path);
}

qd_code qd_run_version(qd_cli *cli) {
    return qd_say(cli, "quantd " QUANTD_VERSION);
}
