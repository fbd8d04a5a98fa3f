/* Resolutions as the API's messages. */
#include "formats/message.h"
#include "formats/params.h"
#include "models/compiled.h"

qd_code qd_describe_params(qd_resolution *says, qd_arena *arena, qd_error *error) {
    qd_mlir_type type = *says->type;
    says->params_message = qd_params_message(&type.params, arena);
    says->type_text = qd_mlir_verify(&type.params, nullptr, error) == QD_OK ? qd_type_text(&type, arena) : "";
    return says->params_message && says->type_text ? QD_OK : qd_no_room(arena, error);
}

static bool needs_printing(const qd_resolution *result) {
    return result->params && !result->params_message;
}

static qd_code check_size(const qd_resolution *results, size_t count, qd_error *error) {
    size_t scales = 0;
    for (size_t index = 0; index < count; index++)
        scales += needs_printing(&results[index]) ? (size_t)results[index].params->count : 1;
    if (scales > QD_MAX_RESOLVED_SCALES)
        return qd_fail(error, QD_TOO_LARGE, "these names have %zu scales; the most in one reply is %d",
                       scales, QD_MAX_RESOLVED_SCALES);
    return QD_OK;
}

static void describe(const qd_model *model, const char *name, const qd_resolution *result,
                     Quantd__V1__ResolvedTensor *message) {
    *message = (Quantd__V1__ResolvedTensor)QUANTD__V1__RESOLVED_TENSOR__INIT;
    message->name = (char *)name;
    message->source = result->pin != QD_NO_INDEX             ? "forced"
                      : model->rules[result->entry].is_regex ? "regex"
                                                             : "name";
    if (result->entry != QD_NO_INDEX) {
        message->has_entry_case = QUANTD__V1__RESOLVED_TENSOR__HAS_ENTRY_ENTRY;
        message->entry = (int32_t)result->entry;
    }
    message->skip = result->skip;
    message->scheme = (Quantd__V1__Scheme *)result->scheme_message;
    message->params = result->params_message;
    message->type = result->params_message ? result->type_text : "";
    /* Whoever writes the reply would otherwise wait for these one by one. */
    __builtin_prefetch(message->type, 0, 1);
    for (size_t line = 0; message->params && line < sizeof *message->params + 64; line += 64)
        __builtin_prefetch((const char *)message->params + line, 0, 1);
}

qd_code qd_describe_resolutions(const qd_model *model, const char *const *names, qd_resolution *results,
                                size_t count, qd_arena *arena, Quantd__V1__ResolvedTensor **messages,
                                qd_error *error) {
    QD_TRY(check_size(results, count, error));
    Quantd__V1__ResolvedTensor *all = qd_alloc(arena, count * sizeof *all);
    if (!all)
        return qd_no_room(arena, error);
    /* Many names share one regex's parameters, which are printed once: this is keyed by their address. */
    qd_names printed = {};
    for (size_t index = 0; index < count; index++) {
        qd_resolution *result = &results[index];
        if (needs_printing(result)) {
            if (!printed.slots)
                QD_TRY(qd_names_init(&printed, count, arena, error));
            const size_t first = qd_names_add(&printed, (const char *)&result->params, sizeof(void *), index);
            if (first == QD_NO_INDEX) {
                QD_TRY(qd_describe_params(result, arena, error));
            } else {
                result->params_message = results[first].params_message;
                result->type_text = results[first].type_text;
            }
        }
        messages[index] = result->found ? &all[index] : nullptr;
        if (result->found)
            describe(model, names[index], result, &all[index]);
    }
    return QD_OK;
}
