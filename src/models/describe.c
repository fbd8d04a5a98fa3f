/* Resolutions as the API's messages. */
#include "formats/message.h"
#include "formats/params.h"
#include "models/compiled.h"

static qd_code describe_params(const qd_mlir_type *type, qd_arena *arena, Quantd__V1__ResolvedTensor *message,
                               qd_error *error) {
    message->params = qd_params_message(&type->params, arena);
    qd_mlir_type spelled = *type;
    if (qd_mlir_verify(&spelled.params, NULL, error) == QD_OK)
        message->type = qd_type_text(&spelled, arena);
    return message->params && message->type ? QD_OK : qd_no_room(arena, error);
}

static qd_code check_size(const qd_resolution *results, size_t count, qd_error *error) {
    size_t scales = 0;
    for (size_t index = 0; index < count; index++)
        scales += results[index].params ? (size_t)results[index].params->count : 0;
    if (scales > QD_MAX_RESOLVED_SCALES)
        return qd_fail(error, QD_TOO_LARGE, "these names have %zu scales; the most in one reply is %d",
                       scales, QD_MAX_RESOLVED_SCALES);
    return QD_OK;
}

qd_code qd_describe_resolutions(const qd_model *model, const char *const *names, const qd_resolution *results,
                                size_t count, qd_arena *arena, Quantd__V1__ResolvedTensor **messages,
                                qd_error *error) {
    QD_TRY(check_size(results, count, error));
    Quantd__V1__ResolvedTensor *all = QD_NEW(arena, Quantd__V1__ResolvedTensor, count);
    if (!all)
        return qd_no_room(arena, error);
    /* Many names share one regex's parameters, which are printed once: this is keyed by their address. */
    qd_names printed;
    QD_TRY(qd_names_init(&printed, count, arena, error));

    for (size_t index = 0; index < count; index++) {
        const qd_resolution *result = &results[index];
        Quantd__V1__ResolvedTensor *message = messages[index] = result->found ? &all[index] : NULL;
        if (!message)
            continue;
        quantd__v1__resolved_tensor__init(message);
        message->name = (char *)names[index];
        message->source = result->pin != QD_NO_INDEX             ? "forced"
                          : model->rules[result->entry].is_regex ? "regex"
                                                                 : "name";
        if (result->entry != QD_NO_INDEX) {
            message->has_entry_case = QUANTD__V1__RESOLVED_TENSOR__HAS_ENTRY_ENTRY;
            message->entry = (int32_t)result->entry;
        }
        message->skip = result->skip;
        message->scheme = (Quantd__V1__Scheme *)result->scheme_message;
        if (!result->type)
            continue;
        const size_t first = qd_names_add(&printed, (const char *)&result->type, sizeof(void *), index);
        if (first == QD_NO_INDEX) {
            QD_TRY(describe_params(result->type, arena, message, error));
        } else {
            message->params = all[first].params;
            message->type = all[first].type;
        }
    }
    return QD_OK;
}
