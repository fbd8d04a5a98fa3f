/* convert: a checkpoint to a quantized one, in this process. */
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/convert_report.h"
#include "cli/input.h"
#include "cli/local.h"
#include "cli/progress.h"
#include "models/compiled.h"

#include <libgen.h>
#include <limits.h>
#include <stdlib.h>

constexpr int USUAL_GROUP = 128;

typedef struct {
    qd_sink sink;
    qd_cli *cli;
    qd_output *output;
    qd_progress bar;
} destination;

static qd_code check_sources(qd_cli *cli) {
    const char *source = nullptr;
    bool is_scheme = false;
    for (const qd_given *given = cli->given; given < cli->given + cli->given_count; given++) {
        const qd_flag *flag = given->flag;
        const bool sets_scheme = flag->field && strncmp(flag->field, "scheme.", strlen("scheme.")) == 0;
        if (!sets_scheme && strcmp(flag->name, "rules") != 0 && strcmp(flag->name, "model") != 0)
            continue;
        if (source && !(is_scheme && sets_scheme))
            return qd_misuse(cli, "--%s does not go with --%s", source, flag->name);
        source = flag->name;
        is_scheme = sets_scheme;
    }
    return QD_OK;
}

static qd_code read_format(qd_cli *cli, qd_conversion *conversion) {
    const char *format = qd_flag_value(cli, "format"), *activations = qd_flag_value(cli, "activations");
    conversion->is_compressed_tensors =
        format ? strcmp(format, "compressed-tensors") == 0 : conversion->checkpoint.is_folder;
    if (format && !conversion->is_compressed_tensors && strcmp(format, "safetensors") != 0)
        return qd_misuse(cli, "--format is \"%.64s\"; it must be compressed-tensors or safetensors", format);
    if (activations && strcmp(activations, "dynamic") != 0)
        return qd_misuse(cli, "--activations is \"%.64s\"; it must be dynamic", activations);
    if (activations && !conversion->is_compressed_tensors)
        return qd_misuse(cli, "--activations needs --format compressed-tensors");
    conversion->has_dynamic_activations = activations != nullptr;
    if (qd_writes_folder(conversion) && qd_ends_with(cli->operands[1], ".safetensors"))
        return qd_misuse(cli, "the output is a folder, so it should not be called %s", cli->operands[1]);
    return QD_OK;
}

/* What the flags leave open is filled in as runtimes like it. */
static qd_code read_scheme(qd_cli *cli, const Quantd__V1__Scheme *message, qd_conversion *conversion) {
    qd_scheme *scheme = conversion->scheme = QD_NEW(cli->arena, qd_scheme, 1);
    const Quantd__V1__Scheme none = QUANTD__V1__SCHEME__INIT;
    if (!scheme)
        return qd_cli_no_room(cli);
    if (qd_read_scheme(message ? message : &none, scheme, cli->error) != QD_OK) {
        cli->status = QD_EXIT_USAGE;
        return cli->error->code;
    }
    scheme->symmetric |= !qd_flag_value(cli, "storage") || conversion->has_dynamic_activations;
    if (scheme->granularity != QD_PER_TENSOR)
        return QD_OK;
    const bool has_groups = scheme->storage.bits < 8 && !qd_flag_value(cli, "block-size");
    scheme->granularity = has_groups ? QD_SUB_CHANNEL : QD_PER_AXIS;
    scheme->axis = has_groups ? -1 : 0;
    scheme->block_size = has_groups ? USUAL_GROUP : 0;
    return QD_OK;
}

static qd_code fetch_rules(qd_cli *cli, qd_conversion *conversion, Quantd__V1__Model **document) {
    Quantd__V1__GetModelRequest request = QUANTD__V1__GET_MODEL_REQUEST__INIT;
    Quantd__V1__GetModelResponse *reply;
    qd_client *client;
    QD_TRY(qd_set_argument(cli, &request, "model", qd_flag_value(cli, "model")));
    QD_TRY(qd_client_open(cli, &client));
    QD_TRY(qd_client_call(client, "GetModel", &request, &reply));
    conversion->model = reply->model;
    *document =
        reply->document ? reply->document : qd_message_new(&quantd__v1__model__descriptor, cli->arena);
    return *document ? QD_OK : qd_cli_no_room(cli);
}

static qd_code read_rules(qd_cli *cli, qd_conversion *conversion) {
    const char *path = qd_flag_value(cli, "rules");
    Quantd__V1__Model *document;
    if (path) {
        const qd_media *media;
        ProtobufCMessage *message;
        QD_TRY(qd_document_format_by_name(cli, path, &media));
        QD_TRY(qd_input_message(cli, path, media, &quantd__v1__model__descriptor, &message));
        document = (Quantd__V1__Model *)message;
    } else {
        QD_TRY(fetch_rules(cli, conversion, &document));
    }
    qd_model *rules;
    QD_TRY_IN(qd_model_compile(document, cli->arena, &rules, cli->error), cli->error, "%s",
              path ? qd_input_name(path) : conversion->model);
    conversion->rules = rules;
    conversion->profile = qd_model_profile(rules);
    return QD_OK;
}

/* The output must be neither the input, under any name, nor anywhere inside it. */
static qd_code protect_input(qd_cli *cli) {
    const char *input = cli->operands[0], *output = cli->operands[1];
    char *copy = qd_strdup(cli->arena, output), *place = qd_alloc(cli->arena, PATH_MAX);
    if (!copy || !place)
        return qd_cli_no_room(cli);
    if (qd_same_file(input, output))
        return qd_misuse(cli, "%s is the input; write to another place", output);
    if (!realpath(output, place) && !realpath(dirname(copy), place))
        return QD_OK; /* opening it will say why */
    for (; strcmp(place, "/") != 0; place = dirname(place))
        if (qd_same_file(input, place))
            return qd_misuse(cli, "%s lies inside the input; write to another place", output);
    return QD_OK;
}

static qd_code make_folder(qd_sink *sink, const char *name) {
    const destination *self = (destination *)sink;
    return qd_output_add(self->cli, self->output, name, true);
}

static qd_code open_file(qd_sink *sink, const char *name, qd_file *file) {
    const destination *self = (destination *)sink;
    if (self->output->is_folder)
        QD_TRY(qd_output_add(self->cli, self->output, name, false));
    *file = (qd_file){.path = self->cli->operands[1], .descriptor = fileno(self->output->stream)};
    return QD_OK;
}

static void show_progress(qd_sink *sink, size_t done, size_t total) {
    qd_progress_show(&((destination *)sink)->bar, done, total);
}

static qd_code write_output(qd_cli *cli, qd_conversion *conversion) {
    destination self = {{make_folder, open_file, show_progress}, .cli = cli};
    qd_executor *executor;
    QD_TRY(qd_local_workers(cli, &executor));
    QD_TRY(qd_writes_folder(conversion) ? qd_output_open_folder(cli, cli->operands[1], &self.output)
                                        : qd_output_open(cli, cli->operands[1], QD_REPLACE, &self.output));
    qd_code code = qd_conversion_write(conversion, executor, &self.sink);
    if (code == QD_OK)
        code = qd_output_commit(cli, self.output);
    qd_progress_clear(&self.bar);
    return code;
}

qd_code qd_run_convert(qd_cli *cli) {
    qd_conversion conversion = {.model = "", .arena = cli->arena, .error = cli->error};
    Quantd__V1__QuantizeRequest *request;
    QD_TRY(check_sources(cli));
    QD_TRY(qd_make_request(cli, &request));
    QD_TRY(protect_input(cli));
    QD_TRY(qd_checkpoint_open(cli->operands[0], cli->arena, &conversion.checkpoint, cli->error));
    QD_TRY(read_format(cli, &conversion));
    const bool has_rules = qd_flag_value(cli, "rules") || qd_flag_value(cli, "model");
    QD_TRY(has_rules ? read_rules(cli, &conversion) : read_scheme(cli, request->scheme, &conversion));
    QD_TRY(qd_read_profile(request->profile, &conversion.profile, cli->error));
    QD_TRY(qd_read_nan(request->nan, &conversion.nan_is_zero, cli->error));
    const int64_t asked_group = conversion.scheme ? conversion.scheme->block_size : 0;
    QD_TRY(qd_conversion_choose(&conversion));
    if (conversion.scheme && conversion.scheme->block_size != asked_group)
        fprintf(stderr, "quantd: using groups of %lld, since %lld does not divide the rows of some weights\n",
                (long long)conversion.scheme->block_size, (long long)asked_group);
    const bool is_dry = qd_flag_value(cli, "dry-run") != nullptr;
    if (!is_dry)
        QD_TRY(write_output(cli, &conversion));
    return qd_report_conversion(cli, &conversion, is_dry);
}
