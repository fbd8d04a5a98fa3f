#include "export/rows.h"

qd_code qd_export_add_name(qd_export *export, const char *name) {
    qd_row *row = &export->rows[export->count];
    *row = (qd_row){.name = name};
    QD_TRY(qd_resolve_name(export->model, name, &export->matcher, &row->says, export->error));
    if (row->says.found && qd_names_add(&export->names, name, strlen(name), export->count) == QD_NO_INDEX)
        export->count++;
    return QD_OK;
}

/* Once a pin is an entry like any other, ports find it by other rules. So each listed port of a pinned op
 * gets a row of its own. */
static bool is_port_of_pinned_op(const qd_model *model, const char *name) {
    char op[QD_MAX_TENSOR_NAME + 1];
    const size_t length = strlen(name), stem = qd_name_stem(name, length);
    memcpy(op, name, stem);
    op[stem] = '\0';
    return stem < length && qd_find_by_port(&model->pin_names, op) != QD_NO_INDEX;
}

/* A pin on `op:0` also takes `op`, but not the other ports, which would then lose the entry `op`. */
static qd_code check_other_ports(qd_export *export, const qd_rule *rule) {
    const qd_row *row = &export->rows[export->count - 1];
    const qd_model *model = export->model;
    if (model->tensors.count || row->says.pin == QD_NO_INDEX ||
        strlen(model->pins[row->says.pin].name) <= strlen(rule->name))
        return QD_OK;
    return qd_export_note(export, row,
                          qd_invalid(export->error, "it cannot tell the pinned port 0 from the other ports; "
                                                    "pin the bare name, or list the model's tensors"));
}

qd_code qd_export_flatten(qd_export *export) {
    const qd_model *model = export->model;
    export->rows = QD_NEW(export->arena, qd_row, qd_model_mentions(model) + 1);
    if (!export->rows)
        return qd_no_room(export->arena, export->error);
    QD_TRY(qd_names_init(&export->names, qd_model_mentions(model), export->arena, export->error));
    for (size_t index = 0; index < model->rule_count; index++) {
        const qd_rule *rule = &model->rules[index];
        if (rule->is_regex) {
            export->rows[export->count++] = (qd_row){rule->name, true, rule->says};
        } else {
            QD_TRY(qd_export_add_name(export, rule->name));
            QD_TRY(check_other_ports(export, rule));
        }
    }
    for (size_t index = 0; index < model->pin_count; index++)
        QD_TRY(qd_export_add_name(export, model->pins[index].name));
    for (size_t index = 0; index < model->tensors.count; index++)
        if (is_port_of_pinned_op(model, model->tensors.items[index].name))
            QD_TRY(qd_export_add_name(export, model->tensors.items[index].name));
    return QD_OK;
}

qd_code qd_need_plain_params(const qd_resolution *says, qd_error *error) {
    const qd_params *params = says->params;
    if (!params)
        return qd_invalid(error, "it cannot hold %s, only scales and zero points",
                          says->skip ? "skip" : "a scheme");
    if (params->granularity == QD_SUB_CHANNEL)
        return qd_invalid(error, "it cannot hold blocks, only per-tensor and per-axis parameters");
    if (params->expressed && params->expressed != QD_F32)
        return qd_invalid(error, "it cannot hold the expressed type %s, only f32",
                          qd_traits(params->expressed)->name);
    return QD_OK;
}

qd_code qd_export_note(qd_export *export, const qd_row *row, qd_code outcome) {
    const bool is_pinned = row->says.pin != QD_NO_INDEX;
    return qd_faults_note(&export->refused, outcome, export->error, is_pinned ? "forced" : "entries",
                          is_pinned ? row->says.pin : row->says.entry, row->name);
}
