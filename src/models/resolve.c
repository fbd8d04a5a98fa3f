/* From a tensor's name to its parameters: a pin, then an entry of that name, then the first regex. */
#include "models/compiled.h"

#include <ctype.h>

size_t qd_name_stem(const char *name, size_t length) {
    size_t digits = length;
    while (digits && isdigit((unsigned char)name[digits - 1]))
        digits--;
    return digits < length && digits > 1 && name[digits - 1] == ':' ? digits - 1 : length;
}

size_t qd_find_by_port(const qd_names *names, const char *name) {
    const size_t length = strlen(name), exact = qd_names_find(names, name, length);
    if (exact != QD_NO_INDEX)
        return exact;
    const size_t stem = qd_name_stem(name, length);
    if (stem < length)
        return qd_names_find(names, name, stem);
    char first_port[QD_MAX_TENSOR_NAME + sizeof ":0"];
    stpcpy(stpcpy(first_port, name), ":0");
    return qd_names_find(names, first_port, length + 2);
}

size_t qd_find_same_tensor(const qd_names *names, const char *name) {
    const size_t length = strlen(name);
    const char *port = name + qd_name_stem(name, length);
    return *port && strcmp(port, ":0") != 0 ? qd_names_find(names, name, length)
                                            : qd_find_by_port(names, name);
}

qd_code qd_find_entry(const qd_model *model, const char *name, qd_matcher *matcher, size_t *entry,
                      qd_error *error) {
    *entry = qd_find_by_port(&model->rule_names, name);
    if (*entry != QD_NO_INDEX)
        return QD_OK;
    const size_t length = strlen(name);
    return qd_regexes_match(&model->regexes, matcher, name, length, qd_name_stem(name, length), entry, error);
}

qd_code qd_tensor_exists(const qd_model *model, const char *name, qd_matcher *matcher, bool *exists,
                         qd_error *error) {
    size_t index;
    QD_TRY(qd_check_tensor_name(name, error));
    if (model->tensors.count)
        index = qd_find_same_tensor(&model->tensors.names, name);
    else
        QD_TRY(qd_find_entry(model, name, matcher, &index, error));
    *exists = index != QD_NO_INDEX;
    return QD_OK;
}

qd_code qd_locate(const qd_model *model, const char *name, qd_matcher *matcher, qd_resolution *result,
                  qd_error *error) {
    QD_TRY(qd_check_tensor_name(name, error));
    *result =
        (qd_resolution){.pin = model->pin_count ? qd_find_by_port(&model->pin_names, name) : QD_NO_INDEX};
    QD_TRY(qd_find_entry(model, name, matcher, &result->entry, error));
    if (result->entry == QD_NO_INDEX && result->pin != QD_NO_INDEX)
        result->entry = model->pins[result->pin].entry;
    return QD_OK;
}

/* The storage type that a scheme's codes have, with the bounds that it gives them under a profile. */
static qd_code scheme_storage(const qd_scheme *scheme, qd_profile profile, qd_storage *storage,
                              qd_error *error) {
    const qd_scheme whole = {
        .storage = scheme->storage, .symmetric = scheme->symmetric, .narrow_range = scheme->narrow_range};
    qd_params params;
    QD_TRY(qd_scheme_params(&whole, profile, QD_F32, &(qd_shape){}, &params, error));
    *storage = params.storage;
    return QD_OK;
}

static qd_code apply_pin(const qd_model *model, qd_resolution *result, qd_arena *arena, qd_error *error) {
    const qd_pin *pin = &model->pins[result->pin];
    qd_params pinned = {.storage = result->params ? result->params->storage : model->default_storage,
                        .expressed = result->params ? result->params->expressed : QD_NO_DTYPE,
                        .count = 1,
                        .scales = {QD_F64, &pin->scale},
                        .zero_points = {QD_I64, &pin->zero_point}};
    if (result->scheme)
        QD_TRY(scheme_storage(result->scheme, model->profile, &pinned.storage, error));
    QD_TRY_IN(qd_say_params(result, &pinned, arena, error), error, "the pin on \"%.256s\" does not fit",
              pin->name);
    return QD_OK;
}

qd_code qd_evaluate(const qd_model *model, qd_resolution *result, qd_arena *arena, qd_error *error) {
    const size_t pin = result->pin;
    if (result->entry != QD_NO_INDEX)
        *result = model->rules[result->entry].says;
    result->pin = pin;
    return pin == QD_NO_INDEX ? QD_OK : apply_pin(model, result, arena, error);
}

static qd_code evaluate_tensor(const qd_model *model, const char *name, qd_resolution *result,
                               qd_arena *arena, qd_error *error) {
    QD_TRY_IN(qd_evaluate(model, result, arena, error), error, "tensor \"%s\"", name);
    return QD_OK;
}

qd_code qd_resolve_name(const qd_model *model, const char *name, qd_matcher *matcher, qd_resolution *result,
                        qd_error *error) {
    QD_TRY(qd_locate(model, name, matcher, result, error));
    return evaluate_tensor(model, name, result, matcher->arena, error);
}

qd_code qd_model_resolve(const qd_model *model, const char *const *names, size_t count, bool allow_missing,
                         qd_arena *arena, qd_resolution *results, qd_error *error) {
    qd_matcher matcher = {.arena = arena};
    for (size_t index = 0; index < count; index++)
        QD_TRY(qd_locate(model, names[index], &matcher, &results[index], error));
    /* A loop of its own, so that the processor fetches many entries at once. */
    qd_missing missing = {.model = model, .faults.lines.arena = arena};
    for (size_t index = 0; index < count; index++) {
        QD_TRY(evaluate_tensor(model, names[index], &results[index], arena, error));
        if (!results[index].found && !allow_missing)
            qd_missing_add(&missing, names[index]);
    }
    return qd_missing_finish(&missing, error);
}
