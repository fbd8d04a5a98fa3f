#include "cli/summary.h"

#include "cli/input.h"
#include "cli/print.h"
#include "formats/names.h"
#include "formats/safetensors.h"

#include <inttypes.h>

static qd_code make_room(qd_cli *cli, size_t count, qd_summary *summary) {
    quantd__v1__quantize_response__init(summary);
    summary->n_tensors = count;
    summary->tensors = qd_messages_new(&quantd__v1__tensor__descriptor, count, cli->arena);
    return summary->tensors ? QD_OK : qd_cli_no_room(cli);
}

qd_code qd_summarize(qd_cli *cli, const qd_tensors *tensors, qd_summary *summary) {
    QD_TRY(make_room(cli, tensors->count, summary));
    summary->model = (char *)tensors->model;
    summary->profile = (char *)tensors->profile;
    for (size_t index = 0; index < tensors->count; index++)
        QD_TRY(
            qd_tensor_write(&tensors->items[index], false, cli->arena, summary->tensors[index], cli->error));
    return QD_OK;
}

/* The metadata is a summary of the tensors that were quantized, which take the place of their bare entries.
 */
static qd_code from_safetensors(qd_cli *cli, const char *path, qd_summary *summary) {
    qd_tensors tensors;
    QD_TRY(qd_input_tensors(cli, path, &tensors));
    QD_TRY(qd_summarize(cli, &tensors, summary));
    const char *text = json_string_value(json_object_get(tensors.metadata, QD_PARAMS_KEY));
    if (!text)
        return QD_OK;
    ProtobufCMessage *message;
    QD_TRY(qd_json_read(summary->base.descriptor, text, strlen(text), cli->arena, &message, cli->error));
    const qd_summary *listed = (qd_summary *)message;
    summary->model = listed->model;
    summary->profile = listed->profile;
    qd_names names;
    QD_TRY(qd_names_init(&names, tensors.count, cli->arena, cli->error));
    for (size_t index = 0; index < tensors.count; index++)
        qd_names_add(&names, tensors.items[index].name, strlen(tensors.items[index].name), index);
    for (size_t index = 0; index < listed->n_tensors; index++) {
        const char *name = listed->tensors[index]->name;
        const size_t place = qd_names_find(&names, name, strlen(name));
        if (place != QD_NO_INDEX)
            summary->tensors[place] = listed->tensors[index];
    }
    return QD_OK;
}

static qd_code from_json(qd_cli *cli, const char *path, qd_summary *summary) {
    ProtobufCMessage *message;
    QD_TRY(qd_input_message(cli, path, &qd_media_types[QD_MEDIA_JSON],
                            &quantd__v1__quantize_response__descriptor, &message));
    *summary = *(qd_summary *)message;
    for (size_t index = 0; index < summary->n_tensors; index++) {
        Quantd__V1__Tensor *tensor = summary->tensors[index];
        tensor->n_values = 0;
        tensor->has_data_case = QUANTD__V1__TENSOR__HAS_DATA__NOT_SET;
        if (tensor->params)
            tensor->params->n_scales = tensor->params->n_zero_points = 0;
    }
    return QD_OK;
}

static qd_code from_headers(qd_cli *cli, qd_client *client, qd_summary *summary) {
    static const qd_setting headers[] = {{"dtype", "Quantd-Dtype"},
                                         {"shape", "Quantd-Shape"},
                                         {"clipped", "Quantd-Clipped"},
                                         {"sqnr_db", "Quantd-Sqnr-Db"}};
    QD_TRY(make_room(cli, 1, summary));
    Quantd__V1__Tensor *tensor = summary->tensors[0];
    const char *name = qd_flag_value(cli, "name"), *model = qd_client_header(client, "Quantd-Model");
    tensor->name = (char *)(name ? name : "tensor");
    summary->model = (char *)(model ? model : "");
    for (const qd_setting *header = headers; header < headers + QD_COUNT(headers); header++) {
        const char *value = qd_client_header(client, header->value);
        if (!value)
            continue;
        value += *value == '[';
        value = qd_strndup(cli->arena, value, strcspn(value, "]"));
        if (!value)
            return qd_cli_no_room(cli);
        QD_TRY(qd_message_set(&tensor->base, header->field, value, cli->arena, cli->error));
    }
    return QD_OK;
}

qd_code qd_summarize_transfer(qd_cli *cli, qd_client *client, const qd_transfer *transfer,
                              qd_summary *summary) {
    const qd_tensor_format *format = transfer->output_media->file;
    if (format && format->holds_one_tensor)
        return from_headers(cli, client, summary);
    return (format ? from_safetensors : from_json)(cli, transfer->output->path, summary);
}

static void add_row(qd_table *table, const Quantd__V1__Tensor *tensor) {
    qd_table_fields(table, tensor, "name dtype shape");
    qd_buffer_text(qd_table_cell(table), tensor->params ? tensor->params->storage : "");
    qd_buffer *clipped = qd_table_cell(table);
    if (tensor->params || tensor->clipped)
        qd_buffer_printf(clipped, "%" PRId64, tensor->clipped);
    qd_buffer *ratio = qd_table_cell(table);
    if (tensor->has_sqnr_db_case)
        qd_buffer_printf(ratio, "%.2f", tensor->sqnr_db);
}

qd_code qd_print_summary(qd_cli *cli, const qd_summary *summary) {
    if (qd_wants_json(cli))
        return qd_print_json(cli, summary);
    qd_table table = qd_table_new(cli, "TENSOR DTYPE SHAPE STORAGE CLIPPED SQNR_DB");
    for (size_t index = 0; index < summary->n_tensors; index++)
        add_row(&table, summary->tensors[index]);
    QD_TRY(qd_table_print(cli, &table));
    return qd_say(cli, "Wrote %zu tensor%s to %s%s%s.", summary->n_tensors, qd_plural(summary->n_tensors),
                  cli->operands[1], *summary->model ? ", by " : "", summary->model);
}
