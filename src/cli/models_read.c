/* The commands that read a daemon's models. */
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/input.h"
#include "cli/print.h"
#include "export/export.h"
#include "formats/fields.h"

constexpr int MOST_SCALES_SHOWN = 2;

qd_code qd_run_list(qd_cli *cli) {
    ProtobufCMessage *all;
    QD_TRY(qd_ask_all_pages(cli, &all));
    if (qd_wants_json(cli))
        return qd_print_json(cli, all);
    const qd_values versions = qd_field_values(all, all->descriptor->fields);
    if (versions.count == 0)
        return qd_say(cli, "There are no models.");
    qd_table table = qd_table_new(cli, "NAME VERSION TIME AUTHOR LABELS");
    for (size_t index = 0; index < versions.count; index++)
        qd_table_fields(&table, ((void **)versions.first)[index], "name version time author labels");
    return qd_table_print(cli, &table);
}

qd_code qd_run_get(qd_cli *cli) {
    const qd_media *media = &qd_media_types[QD_MEDIA_JSON];
    if (qd_wants_json(cli) && qd_flag_value(cli, "format"))
        return qd_misuse(cli, "--json and --format are both given; keep one");
    if (!qd_wants_json(cli))
        QD_TRY(qd_document_format(cli, qd_flag_value(cli, "output"), &media));
    Quantd__V1__GetModelResponse *reply;
    QD_TRY(qd_ask(cli, nullptr, &reply));
    qd_buffer text = {.arena = cli->arena};
    if (reply->document)
        media->write(&reply->document->base, &text);
    if (media == &qd_media_types[QD_MEDIA_JSON])
        qd_buffer_text(&text, "\n");
    QD_TRY(qd_buffer_finish(&text, cli->error));
    return qd_output_bytes(cli, text.data, text.size, media == &qd_media_types[QD_MEDIA_PROTO]);
}

qd_code qd_run_export(qd_cli *cli) {
    Quantd__V1__ExportRequest *request;
    Quantd__V1__ExportResponse *file;
    QD_TRY(qd_make_request(cli, (void *)&request));
    const qd_media *named = qd_document_format_of(qd_flag_value(cli, "output"));
    if (named && !*request->encoding && qd_export_has_encodings(request->format))
        request->encoding = named->write == qd_binary_write ? "binary"
                            : named->write == qd_text_write ? "text"
                                                            : "json";
    QD_TRY(qd_ask(cli, request, &file));
    const qd_media *media = qd_media_find(file->content_type, strlen(file->content_type));
    return qd_output_bytes(cli, file->data.data, file->data.len, media && media->write == qd_binary_write);
}

/* "storage=i4 block_size=32", with a long list by its length. */
static void write_brief(qd_buffer *text, const ProtobufCMessage *message) {
    for (unsigned index = 0; index < message->descriptor->n_fields; index++) {
        const qd_field *field = &message->descriptor->fields[index];
        const size_t count = qd_field_values(message, field).count;
        if (!qd_field_is_set(message, field))
            continue;
        qd_buffer_printf(text, " %s=", field->name);
        if (count > MOST_SCALES_SHOWN && !strstr(field->name, "shape"))
            qd_buffer_printf(text, "(%zu)", count);
        else
            qd_write_field(text, message, field);
    }
}

static void write_resolution(qd_buffer *text, const Quantd__V1__ResolvedTensor *tensor) {
    if (!tensor)
        return;
    if (tensor->params && *tensor->type && tensor->params->n_scales <= MOST_SCALES_SHOWN) {
        qd_buffer_text(text, tensor->type);
    } else if (tensor->params || tensor->scheme) {
        qd_buffer_text(text, tensor->params ? "params" : "scheme");
        write_brief(text, tensor->params ? &tensor->params->base : &tensor->scheme->base);
    } else {
        qd_buffer_text(text, "skip");
    }
}

qd_code qd_run_resolve(qd_cli *cli) {
    Quantd__V1__ResolveResponse *reply;
    QD_TRY(qd_ask(cli, nullptr, &reply));
    if (qd_wants_json(cli))
        return qd_print_json(cli, reply);
    qd_table table = qd_table_new(cli, "TENSOR SOURCE ENTRY PARAMETERS");
    for (size_t index = 0; index < reply->n_tensors; index++) {
        qd_table_fields(&table, reply->tensors[index], "name source entry");
        write_resolution(qd_table_cell(&table), reply->tensors[index]);
    }
    for (size_t index = 0; index < reply->n_missing; index++) {
        qd_buffer_text(qd_table_cell(&table), reply->missing[index]);
        qd_buffer_text(qd_table_cell(&table), "missing");
        qd_table_cell(&table);
        qd_table_cell(&table);
    }
    return qd_table_print(cli, &table);
}

qd_code qd_run_diff(qd_cli *cli) {
    Quantd__V1__DiffResponse *diff;
    QD_TRY(qd_ask(cli, nullptr, &diff));
    const bool profile_changed = strcmp(diff->profile_before, diff->profile_after) != 0;
    if (diff->n_changes || profile_changed)
        cli->status = QD_EXIT_DIFFERENT;
    if (qd_wants_json(cli))
        return qd_print_json(cli, diff);
    qd_table table = qd_table_new(cli, "TENSOR CHANGE FIELDS BEFORE AFTER");
    for (size_t index = 0; index < diff->n_changes; index++) {
        const Quantd__V1__Change *change = diff->changes[index];
        const bool is_regex = change->subject_case == QUANTD__V1__CHANGE__SUBJECT_NAME_REGEX;
        qd_buffer_printf(qd_table_cell(&table), is_regex ? "/%s/" : "%s", change->name);
        qd_table_fields(&table, change, "kind fields");
        write_resolution(qd_table_cell(&table), change->before);
        write_resolution(qd_table_cell(&table), change->after);
    }
    QD_TRY(qd_table_print(cli, &table));
    if (profile_changed)
        QD_TRY(qd_say(cli, "The profile changed from %s to %s.", diff->profile_before, diff->profile_after));
    const size_t count = diff->n_changes + profile_changed;
    return qd_say(cli, "%zu change%s from %s to %s.", count, qd_plural(count), diff->against, diff->model);
}

/* Integer tensors such as position ids are left out, since quantizing passes them by too. */
static qd_code list_file_tensors(qd_cli *cli, const char *path, Quantd__V1__CheckModelRequest *request) {
    qd_tensors tensors;
    QD_TRY(qd_input_tensors(cli, path, &tensors));
    request->tensors = qd_messages_new(&quantd__v1__tensor_info__descriptor, tensors.count, cli->arena);
    if (!request->tensors)
        return qd_cli_no_room(cli);
    for (qd_tensor *tensor = tensors.items; tensor < tensors.items + tensors.count; tensor++) {
        const qd_dtype dtype = tensor->params ? tensor->params->expressed : tensor->dtype;
        if (!qd_traits(dtype)->is_real)
            continue;
        Quantd__V1__TensorInfo *info = request->tensors[request->n_tensors++];
        info->name = (char *)tensor->name;
        info->dtype = (char *)qd_traits(dtype)->name;
        info->shape = tensor->shape.dims;
        info->n_shape = (size_t)tensor->shape.rank;
    }
    /* An empty list would mean the document's own. */
    return request->n_tensors ? QD_OK : qd_invalid(cli->error, "%s has no real tensors to check", path);
}

qd_code qd_run_check(qd_cli *cli) {
    Quantd__V1__CheckModelRequest *request;
    Quantd__V1__CheckModelResponse *reply;
    QD_TRY(qd_make_request(cli, &request));
    if (qd_flag_value(cli, "tensors"))
        QD_TRY(list_file_tensors(cli, qd_flag_value(cli, "tensors"), request));
    QD_TRY(qd_ask(cli, request, &reply));
    if (reply->n_problems)
        cli->status = QD_EXIT_PROBLEMS;
    if (qd_wants_json(cli))
        return qd_print_json(cli, reply);
    qd_table table = qd_table_new(cli, "KIND ENTRY TENSOR PROBLEM");
    for (size_t index = 0; index < reply->n_problems; index++)
        qd_table_fields(&table, reply->problems[index], "kind entry tensor message");
    QD_TRY(qd_table_print(cli, &table));
    const size_t checked = (size_t)reply->tensors_checked;
    QD_TRY(qd_say(cli, "%s: %zu problem%s, %zu tensor%s checked.", reply->model, reply->n_problems,
                  qd_plural(reply->n_problems), checked, qd_plural(checked)));
    return checked ? QD_OK : qd_say(cli, "The document lists no tensors; give them with --tensors FILE.");
}
