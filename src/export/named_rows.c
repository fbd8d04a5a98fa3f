#include "export/named_rows.h"

#include "formats/json.h"
#include "formats/number.h"

static qd_code list_tensors_as_rows(qd_export *export) {
    const qd_tensor_list *tensors = &export->model->tensors;
    export->count = 0;
    QD_TRY(qd_names_init(&export->names, tensors->count, export->arena, export->error));
    for (size_t index = 0; index < tensors->count; index++)
        QD_TRY(qd_export_add_name(export, tensors->items[index].name));
    return QD_OK;
}

static bool is_derived_bias(const qd_model *model, const qd_resolution *says) {
    if (says->pin != QD_NO_INDEX || says->entry == QD_NO_INDEX)
        return false;
    const qd_rule *rule = &model->rules[says->entry];
    return rule->sources[1].entry != QD_NO_INDEX || rule->sources[1].pin != QD_NO_INDEX;
}

qd_code qd_keep_named_rows(qd_export *export) {
    if (export->model->tensors.count)
        QD_TRY(list_tensors_as_rows(export));
    size_t kept = 0;
    for (size_t index = 0; index < export->count; index++)
        if (!is_derived_bias(export->model, &export->rows[index].says))
            export->rows[kept++] = export->rows[index];
    export->count = kept;
    return QD_OK;
}

static qd_code write_member(const qd_export *export, const qd_row *row, qd_member_writer *write,
                            const void *options, qd_buffer *text) {
    if (row->is_regex)
        return qd_invalid(export->error, "it cannot hold a regex; list the model's tensors, and their names "
                                         "are written instead");
    QD_TRY(qd_need_plain_params(&row->says, export->error));
    qd_json_string(text, row->name, strlen(row->name));
    qd_buffer_text(text, ": ");
    return write(export, row, options, text);
}

qd_code qd_write_named_rows(qd_export *export, qd_member_writer *write, const void *options,
                            qd_buffer *text) {
    qd_buffer_text(text, "{");
    for (const qd_row *row = export->rows; row < export->rows + export->count; row++) {
        qd_buffer_text(text, row == export->rows ? "\n  " : ",\n  ");
        QD_TRY(qd_export_note(export, row, write_member(export, row, write, options, text)));
    }
    qd_buffer_text(text, "\n}");
    return QD_OK;
}

void qd_write_real(qd_buffer *text, double value) {
    char digits[QD_NUMBER_ROOM];
    qd_buffer_add(text, digits, (size_t)(qd_double_write(digits, value) - digits));
}
